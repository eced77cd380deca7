// For console/. Undefined names are left to TypeScript, which knows the browser's.

const { configs } = require("@eslint/js");

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "createContextualFragment", "setHTMLUnsafe", "srcdoc"];
const message = "Names, rejects and errors must never be parsed as markup. Use h() from dom.js.";

module.exports = [
  configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-console": "error",
      "no-eval": "error",
      "no-new-func": "error",
      "no-restricted-globals": ["error", { name: "DOMParser", message }],
      "no-restricted-properties": [
        "error",
        { object: "document", property: "write", message },
        ...MARKUP.map((property) => ({ property, message })),
      ],
      "no-shadow": "error",
      "no-undef": "off",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
