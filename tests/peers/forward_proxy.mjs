// npm's forward proxy, on loopback. It knows only the names under .test, which are all 127.0.0.1.
// It prints its port, and then one JSON line for each request that it is asked to pass on.
import dns from "node:dns";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { createProxy } from "proxy";

const [credential, pemFile] = process.argv.slice(2);
dns.lookup = (name, options, done) => {
  if (!/\.test$|^127\.0\.0\.1$/.test(name)) return done(new Error(`${name} is unknown`));
  if (options.all) return done(null, [{ address: "127.0.0.1", family: 4 }]);
  done(null, "127.0.0.1", 4);
};

const pem = pemFile && fs.readFileSync(pemFile);
const server = createProxy(pem ? https.createServer({ key: pem, cert: pem }) : http.createServer());
server.authenticate = (request) => {
  console.log(JSON.stringify({ method: request.method, url: request.url, headers: request.headers }));
  return request.headers["proxy-authorization"] === `Basic ${btoa(credential)}`;
};
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
