// node evaluate.cjs server|web URL TOKEN: reads a JSON list of contexts, and prints their results.

const [kind, baseUrl, token] = process.argv.slice(2);
const options = { baseUrl, headers: [["Authorization", `Bearer ${token}`]] };

async function server() {
  const { OpenFeature } = require("@openfeature/server-sdk");
  const { OFREPProvider } = require("@openfeature/ofrep-provider");
  await OpenFeature.setProviderAndWait(new OFREPProvider(options));
  return (flag, context) => OpenFeature.getClient().getStringDetails(flag, "default", context);
}

async function web(first) {
  const { OpenFeature } = require("@openfeature/web-sdk");
  const { OFREPWebProvider } = require("@openfeature/ofrep-web-provider");
  await OpenFeature.setProviderAndWait(new OFREPWebProvider(options), first);
  return async (flag, context) => {
    await OpenFeature.setContext(context);
    return OpenFeature.getClient().getStringDetails(flag, "default");
  };
}

async function main() {
  const contexts = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
  const evaluate = await { server, web }[kind](contexts[0]);
  const results = [];
  for (const context of contexts) results.push(await evaluate("shop/banner", context));
  results.push(await evaluate("unknown", contexts[0]));
  process.stdout.write(JSON.stringify(results), () => process.exit());
}

main();
