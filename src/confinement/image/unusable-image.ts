import { RefusalCode, type RefusalError, refuse } from "../../refusal/refusal-error.js";

export const unusableImage = (message: string): RefusalError => refuse(RefusalCode.IMAGE_UNUSABLE, message, "image");
