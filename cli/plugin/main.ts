import { createEcmaScriptPlugin, runNodeJs } from "@bufbuild/protoplugin";
import { Api } from "./api.js";
import { writeCommands } from "./write-commands.js";
import { writeReference } from "./write-reference.js";

/** `write=commands` gives the clipanion commands, and `write=reference` the reference pages. */
runNodeJs(
  createEcmaScriptPlugin({
    name: "protoc-gen-cordon",
    version: "v1",
    parseOptions: (options) => ({ write: options.find(({ key }) => key === "write")?.value }),
    generateTs(schema) {
      const write = schema.options.write === "reference" ? writeReference : writeCommands;
      const own = schema.files.filter((file) => !file.name.startsWith("grpc/"));
      for (const [name, text] of write(new Api(own, schema.allFiles))) {
        schema.generateFile(name).print(text.trimEnd());
      }
    },
  }),
);
