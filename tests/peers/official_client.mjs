// Drives a server with an official TypeScript client, and prints what came of it as JSON.
// Arguments: the package, the era ("modern" or "legacy"), the target as JSON, and a page's URL.
const [name, era, targetJson, page] = process.argv.slice(2);
const target = JSON.parse(targetJson);
const second = name === "@modelcontextprotocol/client";
const load = (path) => import(second ? name + (path === "stdio" ? "/stdio" : "") : `${name}/client/${path}.js`);

const { Client } = await load("index");
const options = era === "modern" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "official", version: "1" }, { capabilities: {}, ...options });
await client.connect(
  target.url
    ? new (await load("streamableHttp")).StreamableHTTPClientTransport(new URL(target.url), {
        requestInit: { headers: target.headers },
      })
    : new (await load("stdio")).StdioClientTransport(target),
);
const call = async (name, args = {}) => (await client.callTool({ name, arguments: args })).content;

const { tools } = await client.listTools();
const { tabId } = JSON.parse((await call("navigate", { url: page }))[0].text);
console.log(
  JSON.stringify({
    tools: tools.map((tool) => tool.name),
    text: (await call("read_page", { tabId }))[0].text,
    kinds: [(await call("test_audio_content"))[0].type, (await call("link"))[0].type],
    sum: (await call("add", { a: 1, b: 2 }))[0].text,
  }),
);
await client.close();
