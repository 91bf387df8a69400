// Starts `crashtrace debug --dap` for a launch configuration of the type "crashtrace".
const vscode = require("vscode");

exports.activate = (context) => {
  const factory = {
    createDebugAdapterDescriptor() {
      const program = vscode.workspace.getConfiguration("crashtrace").get("path");
      return new vscode.DebugAdapterExecutable(program, ["debug", "--dap"]);
    },
  };
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("crashtrace", factory),
  );
};
