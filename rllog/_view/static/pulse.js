/** @file Asking the server every second whether anything has changed. */

import { Unreachable, ask } from "./source.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 15_000;

export const pulse = {
  /** @type {"live" | "away" | "locked"} */
  connection: "live",
  /** It changes whenever any run does. */
  stamp: "",
  /** What the server is busy with. */
  progress: "",
};

/** @param {() => void} beat Called after each look, whatever came of it. */
export async function keepLooking(beat) {
  for (let pause = PAUSE_MS; ;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) {
      await new Promise((resolve) => {
        document.addEventListener("visibilitychange", resolve, { once: true });
      });
    }
    const start = performance.now();
    await look();
    // A huge sweep on a slow file system must not keep a login node busy.
    const took = pulse.connection === "live" && !pulse.progress ? performance.now() - start : 0;
    pause = Math.max(PAUSE_MS, Math.min(2 * took, PATIENCE_MS));
    beat();
  }
}

export async function look() {
  try {
    const { stamp, progress } = await ask("pulse", {}, AbortSignal.timeout(PATIENCE_MS));
    Object.assign(pulse, { connection: "live", stamp: stamp ?? pulse.stamp, progress });
  } catch (error) {
    pulse.connection = error instanceof Unreachable ? error.reason : "away";
    pulse.progress = "";
  }
}
