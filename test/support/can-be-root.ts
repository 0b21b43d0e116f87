/** For `skipIf(!canBeRoot)`. CI never skips, so a run there without root fails. */
export const canBeRoot = process.env.CI === "true" || process.getuid() === 0;
