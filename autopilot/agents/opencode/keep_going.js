// Keep-going in the owner's own OpenCode sessions. This reports events; the hook decides.
import { callHook } from "../hook_client.js";

export async function registerKeepGoing({ client, directory }) {
  const isHeadless = process.argv.slice(1, 3).includes("run");
  // The id of the last reply that was reported, by armed session. OpenCode repeats `session.idle`.
  const armedSessions = new Map();
  let queue = Promise.resolve();

  // Handlers run one at a time, because OpenCode does not await `event`.
  function enqueueTask(task) {
    const result = queue.then(task);
    queue = result.catch(() => {});
    return result;
  }

  async function reportEvent(id, event, text = "") {
    const { data } = await client.session.todo({ path: { id } });
    const payload = { event, text, cwd: directory, session_id: id, todos: data ?? [] };
    const reply = await callHook(HOOK_COMMAND, { ...payload, is_armed: armedSessions.has(id) }).catch(
      (error) => ({ message: `Keep-going is off. ${error.message}` }),
    );
    if (reply.progress) armedSessions.set(id, armedSessions.get(id));
    else armedSessions.delete(id);
    if (reply.message) {
      await client.tui.showToast({ body: { message: reply.message, variant: "info" } });
    }
    return reply;
  }

  async function handleIdle(id) {
    if (!armedSessions.has(id)) return;
    const { data } = await client.session.messages({ path: { id }, query: { limit: 1 } });
    const { info, parts } = data?.at(-1) ?? {};
    if (!info?.time.completed || info.id === armedSessions.get(id)) return;
    armedSessions.set(id, info.id);
    if (info.error) return handleError(id, info.error);
    // OpenCode ends the turn after a tool call only if the owner rejects or dismisses its dialog.
    if (info.finish === "tool-calls") return reportEvent(id, "abort");
    const texts = parts.filter(({ type }) => type === "text").map(({ text }) => text);
    const { context } = await reportEvent(id, "stop", texts.join("\n"));
    if (!context) return;
    // Without `agent` and `model`, a session in plan mode would continue with the defaults.
    const { agent, providerID, modelID, variant } = info;
    const body = { agent, variant, model: { providerID, modelID } };
    await client.session.promptAsync({
      path: { id },
      body: { ...body, parts: [{ type: "text", text: context }] },
    });
  }

  function handleError(id, error) {
    // OpenCode compacts the conversation after an overflow, and continues the turn.
    if (!armedSessions.has(id) || error?.name === "ContextOverflowError") return;
    if (error?.name === "MessageAbortedError") return reportEvent(id, "abort");
    return reportEvent(id, "failure", error?.data?.message ?? error?.name);
  }

  return {
    async config(config) {
      const description = "Keep going between turns: on GOAL, status or off";
      config.command = { ...config.command, autopilot: { description, template: "$ARGUMENTS" } };
    },

    async "command.execute.before"({ command, sessionID, arguments: text }, { parts }) {
      if (command !== "autopilot") return;
      if (isHeadless) throw new Error("Keep-going needs an interactive session.");
      const reply = await enqueueTask(() => reportEvent(sessionID, "command", text));
      // Throwing is the only way to keep a command from prompting the model.
      if (!reply.context) throw new Error(reply.message);
      parts.find(({ type }) => type === "text").text = reply.context;
    },

    async "chat.message"({ sessionID }, { parts }) {
      const part = parts.find(({ type, synthetic }) => type === "text" && !synthetic);
      if (!part || isHeadless) return;
      if (!armedSessions.has(sessionID) && !/^\s*autopilot/i.test(part.text)) return;
      const { context } = await enqueueTask(() => reportEvent(sessionID, "prompt", part.text));
      if (context) part.text += `\n\n${context}`;
    },

    async event({ event: { type, properties } }) {
      const id = properties?.sessionID;
      if (type === "session.idle") await enqueueTask(() => handleIdle(id));
      if (type === "session.error") await enqueueTask(() => handleError(id, properties.error));
    },
  };
}
