/** Why the host cannot do something, and what would change that. */
export class Obstacle extends Error {
  override readonly name = "Obstacle";

  constructor(
    override readonly cause: string,
    readonly cure: string,
  ) {
    super(`${cause}; ${cure}`);
  }
}
