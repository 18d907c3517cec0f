// Asking the server, as whoever has signed in.

import { byId, field, show } from "./dom.js";
import { place } from "./tree.js";

const PATIENCE_MS = 5000;

/** Kept in memory only, so a reload signs out. */
let authorization = "";

/** The server has answered, and said no. */
class Refusal extends Error {}

/** @param {string} route */
export async function ask(route, credential = authorization) {
  const response = await fetch(`status/${route}`, {
    headers: credential ? { authorization: credential } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? `${error.message}.` : "The server does not answer.";
}

/** @param {string} credential Empty to sign out. */
function become(credential) {
  authorization = credential;
  byId("sign-in").hidden = Boolean(credential);
  byId("sign-out").hidden = !credential;
  (credential ? byId("sign-out") : byId("user")).focus();
  dispatchEvent(new Event("viewerchange"));
}

byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [scheme, user, password] = ["scheme", "user", "password"].map((id) => field(id).value);
  // Clients send their passwords as UTF-8.
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  const credential = `${scheme}-base64 ${btoa(String.fromCharCode(...bytes))}`;
  show("refusal");
  try {
    await ask(`sign-in?${new URLSearchParams({ path: place().path })}`, credential);
    field("password").value = "";
    show("sign-out", `Sign out ${user}`);
    become(credential);
  } catch (error) {
    show("refusal", `You are not signed in. ${explain(error)}`);
  }
});
// The two buttons take each other's place, so the second click of two would undo the first.
byId("submit").addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
byId("sign-out").addEventListener("click", (event) => event.detail > 1 || become(""));
