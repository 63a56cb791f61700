// Uses the dashboard as a person would. tests/black_box/telemetry/dashboard.rs starts the cluster and this script.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const { CHROMIUM, PAGE, API_KEY, ATTIC_PID, SCREENSHOTS } = process.env;
const ATTIC = "<b>attic</b>";
const MARKUP = '<img src=x onerror="document.title=1">';

// Chromium's sandbox refuses to start as root, and the resolver rule keeps every request on this machine.
const args = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath: CHROMIUM, args, chromiumSandbox: process.getuid() !== 0 });
const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, colorScheme: "light" });
page.setDefaultTimeout(90_000);
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => line.type() === "error" && !line.text().includes("401") && faults.push(line.text()));
page.on("request", (request) => request.url().startsWith(PAGE) || faults.push(`it asked for ${request.url()}`));

const stages = page.locator(".stage");
const button = (name) => page.getByRole("button", { name, exact: true });
const shoot = (name) => page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });
const background = () => page.locator("body").evaluate((body) => getComputedStyle(body).backgroundColor);

async function typeIn(label, text) {
  await page.getByLabel(label, { exact: true }).and(page.locator(":focus")).waitFor();
  await page.keyboard.type(text);
  await page.keyboard.press("Enter");
}

async function tabTo(target) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    if (await target.evaluate((node) => node === document.activeElement)) return;
  }
  assert.fail(`Tab does not reach ${target}`);
}

async function chat(text) {
  await tabTo(page.getByLabel("Message", { exact: true }));
  await typeIn("Message", text);
  await page.locator(".said.user").getByText(text).waitFor();
  await page
    .locator(".said.assistant")
    .last()
    .getByText(/^\d+ tokens?/)
    .waitFor();
}

async function signIn() {
  await page.goto(PAGE);
  await typeIn("API key", "wrong");
  await page.getByRole("alert").getByText("The API key is wrong").waitFor();
  await typeIn("API key", API_KEY);
}

async function seeSplitModel() {
  await stages.nth(1).waitFor();
  assert.deepEqual(await stages.locator("h4").allTextContents(), ["desk / reference", `${ATTIC} / reference`]);
  await page.locator(".hop").getByText(/ ms$/).waitFor();
  await page.locator("#chat-model option", { hasText: "qwen3" }).waitFor({ state: "attached" });
  await chat(MARKUP);
  await page.locator("li.bottleneck").waitFor();
  await page.getByRole("img", { name: /^Tokens written: peak/ }).waitFor();
  assert.equal(await page.locator("main b, main img").count(), 0);
  await page.getByText("Add a worker").click();
  await page.getByText("baton worker --join 127.0.0.1:").waitFor();
}

async function seeThemesAndPhone() {
  const light = await background();
  await shoot("light");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await shoot("dark");
  await page.getByLabel("Theme").selectOption("light");
  assert.equal(await background(), light);
  await page.setViewportSize({ width: 360, height: 740 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await shoot("phone");
  await page.setViewportSize({ width: 1280, height: 900 });
}

async function seeWorkerLeave() {
  process.kill(Number(ATTIC_PID), "SIGKILL");
  await page.locator(".worker", { hasText: ATTIC }).waitFor({ state: "detached" });
  await stages.nth(1).waitFor({ state: "detached" });
  await page.locator("#events .warn", { hasText: ATTIC }).first().waitFor();
  await button("Clear").click();
  await chat("Are you still there?");
  await shoot("left");
}

async function operate() {
  await button("Unload qwen3").click();
  await page.getByText("No model is loaded").waitFor();
  // The button keeps the focus while the page is redrawn around it.
  await tabTo(button("Pause desk"));
  await page.keyboard.press("Enter");
  await button("Resume desk").waitFor();
  await page.keyboard.press("Enter");
  await button("Pause desk").waitFor();
  await button("Load").click();
  await page.locator(".model .tag.ready").waitFor();
}

try {
  for (const step of [signIn, seeSplitModel, seeThemesAndPhone, seeWorkerLeave, operate]) await step();
  assert.deepEqual(faults, []);
} catch (error) {
  await shoot("failure");
  console.error(faults);
  throw error;
} finally {
  await browser.close();
}
