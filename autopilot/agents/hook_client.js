import { execFile } from "node:child_process";

/**
 * Run a Python hook with `payload` on stdin, and resolve to its decoded reply, or null.
 * Rejects if the hook is missing, fails, prints invalid JSON or exceeds `timeoutSeconds`.
 */
export async function callHook([program, ...args], payload, timeoutSeconds = 60) {
  const options = { timeout: timeoutSeconds * 1000, killSignal: "SIGKILL" };
  const output = await new Promise((resolve, reject) => {
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const cause = stderr.trim().split("\n").at(-1) || error.signal || error.code;
      reject(new Error(`Autopilot's hook failed: ${cause}`));
    });
    // A hook that exits early closes the pipe. Its exit status reports that.
    child.stdin.on("error", () => {}).end(JSON.stringify(payload));
  });
  return JSON.parse(output || "null");
}
