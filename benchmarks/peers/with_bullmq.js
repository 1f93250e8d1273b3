// BullMQ: 100 jobs at a time, and completed jobs removed.
const assert = require("assert");
const { Queue, Worker } = require("bullmq");

const { hostname: host, port } = new URL(process.env.REDIS_URL);
const connection = { host, port: Number(port) };
const queue = new Queue("jobs", { connection, defaultJobOptions: { removeOnComplete: true } });
const now = () => performance.timeOrigin + performance.now();
const range = (count) => [...Array(Math.max(10, Math.floor(count * process.env.BENCHMARK_SCALE))).keys()];

async function perSecond(count, work) {
  await queue.waitUntilReady();
  const began = now();
  await work();
  return { "": (count / (now() - began)) * 1000 };
}

function runEachOnce(count, handler = () => {}) {
  const seen = new Set();
  return new Promise((resolve) => {
    const run = async ({ data }) => {
      handler(data);
      assert(!seen.has(data));
      if (seen.add(data).size === count) resolve();
    };
    new Worker("jobs", run, { connection, concurrency: 100 });
  });
}

async function addInBulk(numbers, opts) {
  for (let start = 0; start < numbers.length; start += 1000) {
    const chunk = numbers.slice(start, start + 1000);
    await queue.addBulk(chunk.map((n) => ({ name: "job", data: `task-${n}`, opts })));
  }
}

const cases = {
  async drain(numbers = range(30_000)) {
    await addInBulk(numbers);
    return perSecond(numbers.length, () => runEachOnce(numbers.length));
  },
  add: (numbers = range(10_000)) =>
    perSecond(numbers.length, async () => {
      for (const n of numbers) await queue.add("job", `task-${n}`, { delay: 3_600_000 });
    }),
  add_many: (numbers = range(30_000)) =>
    perSecond(numbers.length, () => addInBulk(numbers, { delay: 3_600_000 })),
  async lateness(numbers = range(300)) {
    const late = [];
    const done = runEachOnce(numbers.length, (due) => late.push(now() - due));
    const timestamp = Date.now();
    for (const delay of numbers.map((n) => 1500 + 13 * n)) {
      await queue.add("job", timestamp + delay, { timestamp, delay });
    }
    await done;
    late.sort((a, b) => a - b);
    const at = (share) => late[Math.round(share * (late.length - 1))];
    return { p50: at(0.5), p99: at(0.99), min: late[0] };
  },
};

cases[process.argv[2]]().then((result) => {
  console.log(JSON.stringify(result));
  process.exit(0);
});
