import js from "@eslint/js";

// The type checker knows the browser's names, so it is the one that finds undefined ones.
export default [js.configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } }];
