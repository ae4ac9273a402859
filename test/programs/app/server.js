// node server.js SECONDS: on SIGTERM, close the port, finish the requests, work for SECONDS and exit.
const fs = require("fs");
const http = require("http");

const life = fs.openSync(process.env.LIFE, "w");
const report = (event) => fs.writeSync(life, event + "\n");
let stopping = false;

const server = http.createServer((request, reply) => {
  const seconds = Number(new URL(request.url, "http://app").searchParams.get("sleep"));
  request.resume();
  setTimeout(() => {
    if (stopping) reply.setHeader("Connection", "close");
    reply.end("ok");
  }, seconds * 1000);
});
server.keepAliveTimeout = 30000;

process.on("SIGTERM", () => {
  report("term");
  if (stopping) return;
  stopping = true;
  server.close(() =>
    setTimeout(() => {
      report("drained");
      process.exit(0);
    }, Number(process.argv[2] ?? 0) * 1000),
  );
  server.closeIdleConnections();
});
server.listen(8080, () => report("start"));
