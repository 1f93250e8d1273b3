// What the Node original sends for addTask, all at once: its quickest way to add many.
const Redis = require("ioredis");

const redis = new Redis(process.env.REDIS_URL);
const count = Math.floor(100_000 * process.env.BENCHMARK_SCALE);

async function addTask(n) {
  await redis.zadd("SchedulerUtil.Tasks", 1_700_000_000_000 + n, `job:task-${n}`);
  await redis.publish("SchedulerUtil", "update");
}

redis.ping().then(async () => {
  const began = performance.now();
  for (let start = 0; start < count; start += 1000) {
    await Promise.all(Array.from({ length: 1000 }, (_, n) => addTask(start + n)));
  }
  console.log(JSON.stringify({ "": (count / (performance.now() - began)) * 1000 }));
  redis.disconnect();
});
