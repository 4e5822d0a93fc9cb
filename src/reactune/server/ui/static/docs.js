import { element } from "./dom.js";

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).map((one) => JSON.stringify(one)).join(" | ");
  return schema.items ? `${typeOf(schema.items)}[]` : (schema.type ?? "any");
}

const jsonType = (part) => typeOf(part.content["application/json"].schema);
const spec = await (await fetch("openapi.json")).json();
const main = document.querySelector("main");

document.getElementById("example").textContent = `curl ${new URL("v1/chat/completions", location)} \\
  -H "Authorization: Bearer $REACTUNE_API_KEY" \\
  --json '{"messages": [{"role": "user", "content": "Your question"}]}'`;

for (const [path, methods] of Object.entries(spec.paths)) {
  for (const [method, route] of Object.entries(methods)) {
    const takes = route.requestBody ? `Takes ${jsonType(route.requestBody)}. ` : "";
    main.append(
      element("h2", "", element("code", "", `${method.toUpperCase()} ${path}`)),
      element("p", "", route.description),
      element("p", "quiet", `${takes}Returns ${jsonType(route.responses[200])}.`),
    );
  }
}
for (const [name, schema] of Object.entries(spec.components.schemas)) {
  const fields = Object.entries(schema.properties).map(([field, one]) =>
    element("p", "", element("code", "", field), `: ${typeOf(one)} `, element("span", "quiet", one.description)),
  );
  main.append(element("details", "", element("summary", "", name), element("div", "step", ...fields)));
}
