// Names are the type checker's job, which sees the browser's and those that the scripts share.
module.exports = [
  require("@eslint/js").configs.recommended,
  { languageOptions: { sourceType: "script" }, rules: { "no-undef": "off" } },
];
