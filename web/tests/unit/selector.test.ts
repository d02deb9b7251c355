import { expect, test } from "vitest";
import { labelValue, withLabel } from "../../ui/controls/selector.ts";

test.each([
  ["{}", "b", '{service="b"}'],
  ['{service="a", rank=~"0|1"}', "b", '{service="b", rank=~"0|1"}'],
  ['{ host != `x` , service=~"a.*",service!="ab", }', "b", '{host!=`x`, service="b"}'],
  ['{job="x,service=\\"y\\"}"}', "b", '{job="x,service=\\"y\\"}", service="b"}'],
  ['{service="a", host="h"}', "", '{host="h"}'],
  ['{host="h", service=', "b", '{host="h", service="b"}'],
  ["{}", 'say "hi" \\ $&', '{service="say \\"hi\\" \\\\ $&"}'],
])("%s with the service %j is %s", (selector, service, edited) => {
  expect(withLabel(selector, "service", service)).toBe(edited);
});

test.each([
  ['{host="h", service = "a\\"b"}', 'a"b'],
  ["{service=`a\\n`}", "a\\n"],
  ['{my_service="a"}', ""],
  ['{service=~"a"}', null],
  ['{service="a", service!="b"}', null],
])("the service of %s is %j", (selector, service) => {
  expect(labelValue(selector, "service")).toBe(service);
});
