import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** A loopback port that relays to a test daemon's socket, and drops its connections when told to. */
export async function cuttingProxy(socket: string) {
  const open = new Set<Socket>();
  const proxy = {
    url: "",
    cuts: 0,
    /** While set, new connections are dropped at once. */
    down: false,
    /** Asked before each piece is passed on. If it says so, the piece is lost and the connection with it. */
    cutWhen: (_piece: Buffer, _from: "client" | "daemon"): boolean => false,
    cut() {
      proxy.cuts++;
      for (const end of open) end.destroy();
    },
    /** Cuts whenever this many more bytes have come from one side. */
    cutEvery(bytes: number, side: "client" | "daemon") {
      let passed = 0;
      proxy.cutWhen = (piece, from) => {
        if (from === side) passed += piece.length;
        if (passed < bytes) return false;
        passed = 0;
        return true;
      };
    },
    async [Symbol.asyncDispose]() {
      proxy.cut();
      await new Promise((done) => server.close(done));
    },
  };
  const relay = (source: Socket, sink: Socket, from: "client" | "daemon") => {
    open.add(source);
    source.on("error", () => {}).on("data", (piece) => proxy.cutWhen(piece, from) && proxy.cut());
    source.on("close", () => open.delete(source) && sink.destroy()).pipe(sink);
  };
  const server = createServer({ noDelay: true }, (client) => {
    if (proxy.down) return void client.destroy();
    const daemon = connect(socket);
    relay(client, daemon, "client");
    relay(daemon, client, "daemon");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  proxy.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return proxy;
}
