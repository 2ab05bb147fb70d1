// Places two orders, pays one, and sees the other time out. It needs "delayer serve", on the
// server at NATS_URL or on this machine. There is no SDK: a schedule is a publish with headers,
// and a cancel is a request.
import { AckPolicy, RetentionPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, headers } from "@nats-io/transport-node";

const timeouts = "shop.timeout";
const timeoutStream = "SHOP_TIMEOUTS";
const payWithin = "2s";

// With no sidecar the client's words mislead: "jetstream is not enabled" means that nothing captures delay.>.
function fail(error) {
  console.error(`${error.message}; is "delayer serve --embedded" running?`);
  process.exit(1);
}

const nc = await connect({ servers: process.env.NATS_URL || "127.0.0.1:4222" }).catch(fail);
const js = jetstream(nc);

// Starts an order's clock. Placing it again does not extend it.
async function place(order) {
  const h = headers();
  h.set("Delayer-In", payWithin);
  h.set("Delayer-Id", order);
  h.set("Delayer-If-Exists", "keep");
  await js.publish(`delay.${timeouts}`, order, { headers: h });
  console.log(order, "is placed");
}

// The answer to the cancel decides between the payment and the timeout.
async function pay(order) {
  const reply = await nc.request(`delayer.api.cancel.${timeouts}`, JSON.stringify({ id: order }), { timeout: 10_000 });
  const { result, error } = reply.json();
  switch (result) {
    case "cancelled":
      return console.log(order, "is paid");
    case "too_late":
      return console.log(order, "is paid too late, and refunded");
    default:
      throw new Error(error ?? `${order} is not an open order`);
  }
}

// A consumer of the orders that were not paid. Its stream keeps them while the shop is down.
async function timedOut() {
  const manager = await jetstreamManager(nc);
  await manager.streams.add({ name: timeoutStream, subjects: [timeouts], retention: RetentionPolicy.Workqueue });
  // Every run uses the same two orders, so it drops what one that was cut short has left. A real shop would not.
  await manager.streams.purge(timeoutStream);
  await manager.consumers.add(timeoutStream, { durable_name: "shop", ack_policy: AckPolicy.Explicit });
  return js.consumers.get(timeoutStream, "shop");
}

try {
  const unpaid = await timedOut();
  await place("order-41");
  await place("order-42");
  await pay("order-42");

  const msg = await unpaid.next();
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
