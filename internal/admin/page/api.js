// The token is a header and never a cookie, so no other site can make the browser send it.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: value => sessionStorage.setItem("token", value.trim()),
};

export class Unauthorized extends Error {}

export async function api(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    signal: AbortSignal.timeout(10_000),
  });
  if (response.status === 401) throw new Unauthorized("The server refused the token.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
