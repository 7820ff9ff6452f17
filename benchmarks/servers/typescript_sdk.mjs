// The benchmark's tools on the official TypeScript SDK: over HTTP with `--http 0`, else stdio.
//
// This is its fastest documented form: the low-level Server on plain node:http, with JSON replies.
// Each body is parsed once and passed to the SDK. Limits are raised to what the benchmarks need.

import { Server, createMcpHandler } from "@modelcontextprotocol/server";
import { z } from "zod";

const sessions = new Map(); // The legacy sessions, by id.
let stateless;

const tools = {
  echo: { input: z.object({ text: z.string() }), run: ({ text }) => text },
  sleep: {
    input: z.object({ seconds: z.number() }),
    async run({ seconds }) {
      // A timer lasts at least a millisecond, so zero seconds only yields to the event loop.
      await new Promise((done) => (seconds ? setTimeout(done, seconds * 1000) : setImmediate(done)));
      return "slept";
    },
  },
  broadcast: {
    input: z.object({ count: z.number().int() }),
    async run({ count }) {
      for (let i = 0; i < count; i++) stateless.notify.toolsChanged();
      for (const { server } of sessions.values()) {
        for (let i = 0; i < count; i++) await server.sendToolListChanged();
      }
      return "sent";
    },
  },
};

function createMcpServer() {
  const capabilities = { tools: { listChanged: true } };
  const server = new Server({ name: "typescript-sdk", version: "1" }, { capabilities });
  server.setRequestHandler("tools/list", () => ({
    tools: Object.entries(tools).map(([name, { input }]) => ({
      name,
      inputSchema: z.toJSONSchema(input),
    })),
  }));
  server.setRequestHandler("tools/call", async ({ params }) => {
    const { input, run } = tools[params.name];
    return { content: [{ type: "text", text: await run(input.parse(params.arguments)) }] };
  });
  return server;
}

async function serveHttp() {
  const { createServer } = await import("node:http");
  const { NodeStreamableHTTPServerTransport, toNodeHandler } = await import(
    "@modelcontextprotocol/node"
  );
  const keepAliveMs = 30_000; // The same period as our server's.
  stateless = createMcpHandler(createMcpServer, {
    legacy: "reject",
    responseMode: "json",
    maxSubscriptions: 100_000,
    keepAliveMs,
  });
  const serveStateless = toNodeHandler(stateless);

  async function openSession() {
    const server = createMcpServer();
    const transport = new NodeStreamableHTTPServerTransport({
      sessionIdGenerator: () => crypto.randomUUID(),
      onsessioninitialized: (id) => sessions.set(id, { server, transport }),
      onsessionclosed: (id) => sessions.delete(id),
      enableJsonResponse: true,
      keepAliveMs,
    });
    await server.connect(transport);
    return transport;
  }

  async function route(request, response, body) {
    const session = sessions.get(request.headers["mcp-session-id"]);
    if (session) return session.transport.handleRequest(request, response, body);
    if (body?.method !== "initialize") return serveStateless(request, response, body);
    return (await openSession()).handleRequest(request, response, body);
  }

  const http = createServer({ keepAliveTimeout: 600_000 }, (request, response) => {
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => {
      route(request, response, chunks.length ? JSON.parse(Buffer.concat(chunks)) : undefined);
    });
  });
  http.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => {
    console.error(`listening on http://127.0.0.1:${http.address().port}/mcp`);
  });
}

if (process.argv.includes("--http")) {
  await serveHttp();
} else {
  const { serveStdio } = await import("@modelcontextprotocol/server/stdio");
  serveStdio(createMcpServer);
}
