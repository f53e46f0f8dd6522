// Renders the API reference from the service's OpenAPI description.

import { resolveUrl, fetchJson } from "./api.js";
import { createElement, createElementWith, parseInlineCode, setMessage, createDefinitions } from "./dom.js";

const FORMAT_DESCRIPTIONS = { "date-time": "a time such as `2027-01-04T09:30:00Z`", binary: "a file" };
const getSchemaName = (schema) => schema?.$ref?.split("/").pop();
const createLink = (id, text = id) => createElementWith("a", { href: `#${id}` }, text);

function describeType(schema) {
  if (schema.enum) return schema.enum.map((choice) => `\`${choice}\``).join(", ");
  if (schema.maximum < Number.MAX_SAFE_INTEGER) return `${schema.type} from ${schema.minimum} to ${schema.maximum}`;
  return FORMAT_DESCRIPTIONS[schema.format] ?? schema.type;
}

function describeProperty(property, schemas) {
  const schema = property.anyOf?.[0] ?? property;
  const nullableNote = property.anyOf?.some(({ type }) => type === "null") && "or `null`";
  const typeNotes = [
    describeType({ ...schemas[getSchemaName(schema)], ...schema }),
    nullableNote,
    property.default != null && `default \`${property.default}\``,
  ];
  return [
    createElement("small", ...parseInlineCode(typeNotes.filter(Boolean).join(", "))),
    ...parseInlineCode(property.description ?? ""),
  ];
}

function describeResponse(code, { description, content }) {
  const schema = content?.["application/json"]?.schema;
  if (getSchemaName(schema) === "HTTPValidationError") return "A parameter is not valid";
  if (getSchemaName(schema?.items)) return ["A list of ", createLink(getSchemaName(schema.items))];
  return getSchemaName(schema)
    ? createLink(getSchemaName(schema))
    : parseInlineCode(description.replace("Successful Response", code === "204" ? "Done" : "Text"));
}

const createTable = (title, pairs) =>
  pairs.length ? [createElement("h3", title), createElement("dl", ...createDefinitions(pairs))] : [];
const describeFields = (schema, schemas) =>
  Object.entries(schema?.properties ?? {}).map(([name, property]) => [name, describeProperty(property, schemas)]);
const createCard = (id, title, ...children) =>
  createElementWith("section", { id, className: "card" }, createElement("h2", title), ...children);

function createOperationCard(title, operation, schemas, curlLogins) {
  const { parameters = [], requestBody, responses, operationId, description } = operation;
  const loginOption = title.startsWith("PATCH") || title.startsWith("DELETE") ? curlLogins.admin : curlLogins.reader;
  const examples = (operation["x-codeSamples"] ?? []).map(({ source }) =>
    createElement("pre", source.replace("curl", `curl${loginOption}`).replace("HOST/", resolveUrl(".").href)),
  );
  const bodies = Object.values(requestBody?.content ?? {}).map(({ schema }) => schema);
  const query = parameters
    .filter((parameter) => parameter.in === "query")
    .map(({ name, schema }) => [name, describeProperty({ ...schema, ...schema.anyOf?.[0], anyOf: null }, schemas)]);
  const headers = Object.entries(responses[200]?.headers ?? {}).map(([name, header]) => [
    name,
    describeProperty({ ...header.schema, ...header }, schemas),
  ]);
  return createCard(
    operationId,
    title,
    ...description.split("\n\n").map((text) => createElement("p", ...parseInlineCode(text))),
    ...examples,
    ...createTable("Query", query),
    ...createTable(
      "Body",
      bodies.flatMap((body) => describeFields(body, schemas)),
    ),
    ...createTable(
      "Answers",
      Object.entries(responses)
        .sort()
        .map(([code, response]) => [code, describeResponse(code, response)]),
    ),
    ...createTable("Headers of the answer", headers),
  );
}

async function renderReference() {
  const { paths, components } = await fetchJson("openapi.json");
  const status = await fetchJson("v1/status");
  const curlLogins = {
    reader: status.username ? ` -u '${status.username}'` : "",
    admin: status.needs_admin_password ? " -u admin" : "",
  };
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => [`${method.toUpperCase()} ${path}`, operation]),
  );
  const objects = Object.entries(components.schemas).filter(
    ([name, schema]) => schema.properties && !name.endsWith("ValidationError"),
  );
  document
    .getElementById("contents")
    .append(...operations.map(([title, { operationId }]) => createElement("li", createLink(operationId, title))));
  document
    .querySelector("main")
    .append(
      ...operations.map(([title, operation]) => createOperationCard(title, operation, components.schemas, curlLogins)),
      ...objects.map(([name, schema]) =>
        createCard(name, name, ...createTable("Fields", describeFields(schema, components.schemas))),
      ),
    );
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

renderReference().catch((error) => setMessage(document.getElementById("problem"), error.message));
