// Places two orders, pays one of them, and lets the other time out. It needs "delayer serve" on the
// NATS server at $NATS_URL, or on this machine.
//
// No SDK is needed. To schedule a message, publish it with headers. To cancel it, send a request.
import { AckPolicy, RetentionPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, headers } from "@nats-io/transport-node";

const timeoutSubject = "shop.timeout";
const timeoutStream = "SHOP_TIMEOUTS";
const payWithin = "2s";

// Adds a hint to an error. If no sidecar has ever run, no stream captures delay.>, and the NATS
// client misleadingly reports that as "jetstream is not enabled".
function fail(error) {
  console.error(`${error.message}; is "delayer serve --embedded" running?`);
  process.exit(1);
}

const nc = await connect({ servers: process.env.NATS_URL || "127.0.0.1:4222" }).catch(fail);
const js = jetstream(nc);

// Schedules the order's timeout. Because of Delayer-If-Exists, placing the same order again does not
// give it more time.
async function place(order) {
  const h = headers();
  h.set("Delayer-In", payWithin);
  h.set("Delayer-Id", order);
  h.set("Delayer-If-Exists", "keep");
  await js.publish(`delay.${timeoutSubject}`, order, { headers: h });
  console.log(order, "is placed");
}

// Cancels the order's timeout. The cancel's result says whether the payment or the timeout came first.
async function pay(order) {
  const request = JSON.stringify({ id: order });
  const reply = await nc.request(`delayer.api.cancel.${timeoutSubject}`, request, { timeout: 10_000 });
  const { result, error } = reply.json();
  switch (result) {
    case "cancelled":
      console.log(order, "is paid");
      break;
    case "too_late":
      console.log(order, "is paid too late, and refunded");
      break;
    default:
      throw new Error(error ?? `${order} is not an open order`);
  }
}

// Returns a consumer of the timeouts that delayer delivers. They go to a stream, so that none is
// missed while the shop is down.
async function timeoutConsumer() {
  const manager = await jetstreamManager(nc);
  await manager.streams.add({
    name: timeoutStream,
    subjects: [timeoutSubject],
    retention: RetentionPolicy.Workqueue,
  });
  // This program always uses the same two orders, so it first drops any timeouts that are left from
  // the last time. A real shop would keep them.
  await manager.streams.purge(timeoutStream);
  await manager.consumers.add(timeoutStream, { durable_name: "shop", ack_policy: AckPolicy.Explicit });
  return js.consumers.get(timeoutStream, "shop");
}

try {
  const timeouts = await timeoutConsumer();
  await place("order-41");
  await place("order-42");
  await pay("order-42");

  const msg = await timeouts.next();
  if (!msg) {
    throw new Error("no timeout came");
  }
  console.log(msg.string(), "has timed out");
  await msg.ackAck();
  await pay("order-41");
} catch (error) {
  fail(error);
} finally {
  await nc.close();
}
