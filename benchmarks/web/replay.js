// Stands in for the server: `replay(replies)` answers the page's polls, one reply each.

let begin;
const begun = new Promise((resolve) => (begin = resolve));

window.replay = (replies) => new Promise((done) => begin({ replies: replies.reverse(), done }));

window.fetch = async (url) => {
  if (!url.includes("cursor=")) return Response.json({ chats: [], commands: {} });
  const { replies, done } = await begun;
  await new Promise(requestAnimationFrame); // So that each reply is laid out and painted.
  return replies.length ? new Response(replies.pop()) : new Promise(() => done());
};
