// bench/src/stored/order.yaml, as a DBOS workflow behind Node's own `http`.
import http from "node:http";

import { DBOS } from "@dbos-inc/dbos-sdk";

const { hostname, port } = new URL(process.env.SHOP_URL ?? "");
const agent = new http.Agent({ keepAlive: true });

/**
 * @param {string} method
 * @param {string} path
 * @param {Record<string, string>} headers
 * @param {object} [body]
 * @returns {Promise<Record<string, unknown>>}
 */
function call(method, path, headers, body) {
  return new Promise((resolve, reject) => {
    const request = http.request({ hostname, port, method, path, headers, agent }, (reply) => {
      let text = "";
      reply.setEncoding("utf8").on("error", reject).on("data", (part) => (text += part));
      reply.on("end", () => {
        try {
          if (reply.statusCode !== 200) throw new Error(`${path} answered ${reply.statusCode}`);
          resolve(JSON.parse(text));
        } catch (error) {
          reject(error);
        }
      });
    });
    const timer = setTimeout(() => request.destroy(new Error(`${path} timed out`)), 5000);
    request.on("error", reject).on("close", () => clearTimeout(timer));
    request.end(body && JSON.stringify(body));
  });
}

/** @param {string} step */
const keyOf = (step) => `${DBOS.workflowID}-${step}`;

/**
 * A step may be run again after an error or a crash, so it sends a key.
 * @param {string} name
 * @param {string} path
 * @param {object} body
 */
function post(name, path, body) {
  const headers = { "content-type": "application/json", "idempotency-key": keyOf(name) };
  return DBOS.runStep(() => call("POST", path, headers, body), { name, retriesAllowed: true });
}

/**
 * @param {string} step
 * @param {string} path
 */
function undo(step, path) {
  const url = `${path}/${keyOf(step)}`;
  return DBOS.runStep(() => call("DELETE", url, {}), { name: `undo ${step}`, retriesAllowed: true });
}

/** @param {number} userId */
async function order(userId) {
  const user = await DBOS.runStep(() => call("GET", `/users/${userId}`, {}), { name: "user" });
  const undos = [];
  let created;
  try {
    undos.push(() => undo("lock", "/locks"));
    const lock = await post("lock", "/locks", { user: user.id });
    undos.push(() => undo("create", "/orders"));
    created = await post("create", "/orders", { lock: lock.id });
  } catch (error) {
    for (const undoStep of undos.reverse()) await undoStep();
    throw error;
  }
  const paid = await post("pay", "/payments", { order: created.id });
  return { name: user.name, order: created.id, paid: paid.amount };
}

const placeOrder = DBOS.registerWorkflow(order);

// The default pool of 10 connections is kept, since DBOS is slower with 32 or 64.
// Without a key for Conductor and with OTLP off, DBOS connects only to its database, and listens nowhere.
DBOS.setConfig({
  name: "orders",
  systemDatabaseUrl: process.env.DATABASE_URL,
  enableOTLP: false,
  logLevel: "warn",
});
await DBOS.launch();

const server = http.createServer(async (request, response) => {
  const user = /^\/users\/(\d+)\/orders$/.exec(request.url ?? "")?.[1];
  if (!user || request.method !== "POST") return response.writeHead(404).end();
  try {
    const answer = await placeOrder(Number(user));
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify(answer));
  } catch (error) {
    console.error(error);
    response.writeHead(502).end();
  }
});

server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.error(`http://127.0.0.1:${port}`);
});
