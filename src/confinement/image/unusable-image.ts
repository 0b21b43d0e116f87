import { RefusalCode, type RefusalError, refuse } from "../../refusal/refusal-error.js";

export const unusableImage = (message: string): RefusalError => refuse(RefusalCode.REQUEST_INVALID, message, "image");
