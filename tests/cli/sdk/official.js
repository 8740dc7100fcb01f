// Signs or verifies one request with its sender's own package.
// It reads {scheme, secret, body, headers} as JSON, and `sign` prints the headers.

import { readFileSync } from "node:fs";
import * as octokit from "@octokit/webhooks-methods";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";
import * as svix from "svix";

const { scheme, secret, body, headers } = JSON.parse(readFileSync(0, "utf8"));

const packages = {
  standard: {
    sign() {
      const now = new Date();
      return {
        "webhook-id": "evt_1",
        "webhook-timestamp": String(Math.floor(now / 1000)),
        "webhook-signature": new Webhook(secret).sign("evt_1", now, body),
      };
    },
    verify: () => new Webhook(secret).verify(body, headers),
  },
  svix: {
    verify: () => new svix.Webhook(secret).verify(body, headers),
  },
  stripe: {
    sign: () => ({
      "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload: body, secret }),
    }),
    verify: () => Stripe.webhooks.constructEvent(body, headers["stripe-signature"], secret),
  },
  github: {
    sign: async () => ({
      "x-github-delivery": "evt_1",
      "x-hub-signature-256": await octokit.sign(secret, body),
    }),
    verify: () => octokit.verify(secret, body, headers["x-hub-signature-256"]),
  },
};

const verdict = async () => Boolean(await packages[scheme].verify());
const result = process.argv[2] === "sign" ? packages[scheme].sign() : verdict().catch(() => false);
console.log(JSON.stringify(await result));
