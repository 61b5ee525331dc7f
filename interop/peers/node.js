// Node's http and http2 as a visitor, or with `PROTOCOL PORT` as an origin. See ../protocol.go.
'use strict';
const { createHash } = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const http2 = require('node:http2');
const readline = require('node:readline');
const { pipeline } = require('node:stream/promises');
const { setTimeout: sleep } = require('node:timers/promises');

const cert = fs.readFileSync('cert.pem');

// Node chooses the size of each read itself.
async function* paced(stream, fast, slow, rate) {
  let total = 0;
  for await (const chunk of stream) {
    yield chunk;
    total += chunk.length;
    if (total > fast && total <= fast + slow) await sleep((1000 * chunk.length) / rate);
  }
}

async function answer(request, response) {
  const url = new URL(request.url, 'http://origin');
  const number = name => Number(url.searchParams.get(name));
  if (url.pathname === '/echo') {
    const chunks = [];
    for await (const chunk of paced(request, number('fast'), number('slow'), number('rate'))) {
      chunks.push(chunk);
    }
    await sleep(number('wait'));
    await pipeline(chunks, response);
  } else if (url.pathname !== '/http1-only') {
    await pipeline(fs.createReadStream(`www${url.pathname}`), response);
  } else if (request.stream) {
    request.stream.close(http2.constants.NGHTTP2_HTTP_1_1_REQUIRED);
  } else {
    response.end('HTTP/1.1');
  }
}

function serve(protocol, port) {
  const server = {
    h1: () => http.createServer(),
    h2c: () => http2.createServer(),
    h2: () => http2.createSecureServer({ cert, key: fs.readFileSync('key.pem'), allowHTTP1: true }),
  }[protocol]();
  server.on('request', (request, response) => answer(request, response).catch(() => response.destroy()));
  server.on('session', session => process.on('SIGTERM', () => session.close()));
  process.setMaxListeners(0).on('SIGTERM', () => server.close());
  server.listen(port, '127.0.0.1');
}

const clients = new Map();

function connect(protocol, url) {
  if (protocol === 'h1') return new http.Agent({ keepAlive: true });
  // The session's streams get its errors too.
  return http2.connect(url.origin, { ca: cert }).on('error', () => {});
}

async function call([id, name, protocol, target, upload, header, ...numbers]) {
  const [, fast, slow, rate, stop, leave] = numbers.map(Number);
  const url = new URL(target);
  if (!clients.has(name)) clients.set(name, connect(protocol, url));
  const client = clients.get(name);
  const method = upload ? 'POST' : 'GET';
  const headers = Object.fromEntries(header ? [header.split(': ')] : []);
  const signal = AbortSignal.timeout(leave);

  const request = protocol === 'h1'
    ? http.request(url, { agent: client, method, headers, signal })
    : client.request({ ':method': method, ':path': url.pathname + url.search, ...headers }, { signal });
  request.on('error', () => {});
  if (upload) fs.createReadStream(upload).pipe(request);
  else request.end();
  const head = await new Promise((resolve, reject) => {
    request.on('response', resolve).on('error', reject);
    request.on('close', () => reject(new Error(`closed with code ${request.rstCode}`)));
  });
  const status = head.statusCode ?? head[':status'];
  if (status !== 200) throw new Error(`status ${status}`);
  console.log(`${id} began`);

  const sum = createHash('sha256');
  let total = 0;
  for await (const chunk of paced(protocol === 'h1' ? head : request, fast, slow, rate)) {
    sum.update(chunk);
    if ((total += chunk.length) >= stop) break;
  }
  return sum.digest('hex');
}

async function visit() {
  const lines = readline.createInterface(process.stdin).on('line', line => {
    const fields = line.split('\t');
    call(fields).then(
      sum => console.log(`${fields[0]} done ${sum}`),
      error => console.log(`${fields[0]} failed ${error.message}`),
    );
  });
  await once(lines, 'close');
  process.exit();
}

if (process.argv.length > 2) serve(process.argv[2], Number(process.argv[3]));
else visit();
