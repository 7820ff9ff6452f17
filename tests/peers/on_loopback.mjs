// Preloaded into server-everything, which would listen on every address: a free port of loopback.
import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () =>
    console.error(`listening on http://127.0.0.1:${this.address().port}`),
  );
};
