// An extension for promptfoo. It lists the tests, or leaves just one for promptfoo to run.
const fs = require("node:fs");
const { PAPERGRAFT_FOLDER: folder, PAPERGRAFT_TEST: wanted } = process.env;

// Even with telemetry off, promptfoo reports to its makers that it is off. Node loads this first.
const send = globalThis.fetch;
globalThis.fetch = (to, ...rest) =>
  /^https:\/\/[ar]\.promptfoo\.app\//.test(`${to.url ?? to}/`)
    ? Promise.resolve(new Response("{}"))
    : send(to, ...rest);

exports.beforeAll = ({ suite }) => {
  if (wanted === undefined) {
    const { tests = [], defaultTest, scenarios = [] } = suite;
    const prompts = suite.prompts.map((prompt) => prompt.raw);
    const providers = suite.providers.map((provider) => provider.id());
    const listed = { tests, defaultTest, scenarios, prompts, providers };
    const plain = (key, value) => (key === "provider" && value?.callApi ? value.id() : value);
    fs.writeFileSync(`${folder}/tasks`, JSON.stringify(listed, plain));
    process.exit(0);
  }
  const [provider] = suite.providers;
  if (/^(openai|anthropic):/.test(provider.id())) {
    const { OPENAI_BASE_URL, ANTHROPIC_BASE_URL, OPENAI_API_KEY: apiKey } = process.env;
    const apiBaseUrl = provider.id().startsWith("openai") ? OPENAI_BASE_URL : ANTHROPIC_BASE_URL;
    Object.assign(provider.config, { apiBaseUrl, apiKey, apiHost: undefined, maxRetries: 0 });
  }
  // A request that comes while this file is absent is an assertion's, and meets no module.
  const mark = `${folder}/answering`;
  const answer = provider.callApi.bind(provider);
  provider.callApi = async (...given) => {
    fs.writeFileSync(mark, "");
    try {
      return await answer(...given);
    } finally {
      fs.rmSync(mark);
    }
  };
  return { suite: { ...suite, tests: [suite.tests[Number(wanted)]] } };
};
