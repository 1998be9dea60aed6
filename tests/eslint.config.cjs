// Unknown names are the type checker's job, which sees those of the browser and of Node.js.
module.exports = [require("@eslint/js").configs.recommended, { rules: { "no-undef": "off" } }];
