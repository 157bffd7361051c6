import { callHook } from "../hook_client.js";

const GUARD_TIMEOUT_SECONDS = 15;
const DEFAULT_COMMAND_TIMEOUT_SECONDS = 600;

export function describeCall({ toolName, input, toolCallId }, ctx) {
  return { tool: toolName, arguments: input, call_id: toolCallId, cwd: ctx.cwd };
}

/** Handle `tool_call`. pi also blocks the call if this throws, as when the guard fails. */
export async function checkCall(guardCommand, event, ctx) {
  const reply = await callHook(guardCommand, describeCall(event, ctx), GUARD_TIMEOUT_SECONDS);
  if (reply?.allow !== true) return { block: true, reason: reply?.denial ?? "The guard failed." };
  if (reply.path) event.input.path = reply.path;
  if (event.toolName === "bash") event.input.timeout ??= DEFAULT_COMMAND_TIMEOUT_SECONDS;
}
