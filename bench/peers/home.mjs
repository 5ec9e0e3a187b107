// examples/user-home.yaml, with Node's own `http`.
import http from "node:http";

const { hostname, port } = new URL(process.env.SHOP_URL ?? "");
const agent = new http.Agent({ keepAlive: true });

/**
 * @param {string} path
 * @param {number} millis
 * @returns {Promise<Record<string, unknown>>}
 */
function get(path, millis) {
  return new Promise((resolve, reject) => {
    const request = http.get({ hostname, port, path, agent }, (reply) => {
      let text = "";
      reply.setEncoding("utf8").on("error", reject).on("data", (part) => (text += part));
      reply.on("end", () => {
        clearTimeout(timer);
        try {
          if (reply.statusCode !== 200) throw new Error(`${path} answered ${reply.statusCode}`);
          resolve(JSON.parse(text));
        } catch (error) {
          reject(error);
        }
      });
    });
    const timer = setTimeout(() => request.destroy(new Error(`${path} timed out`)), millis);
    request.on("error", reject);
  });
}

/** @param {Error} error */
function noCoupons(error) {
  console.error(`the coupons fell back: ${error.message}`);
  return { count: 0 };
}

const server = http.createServer(async (request, response) => {
  const user = /^\/users\/(\d+)\/home$/.exec(request.url ?? "")?.[1];
  if (!user) return response.writeHead(404).end();
  try {
    const [profile, balance, coupons] = await Promise.all([
      get(`/users/${user}`, 800),
      get(`/accounts/${user}`, 500),
      get(`/coupons/${user}`, 300).catch(noCoupons),
    ]);
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ profile, balance: balance.amount, coupons: coupons.count }));
  } catch {
    response.writeHead(502).end();
  }
});

server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.error(`http://127.0.0.1:${port}`);
});
