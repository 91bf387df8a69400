//! Real compilers and validators for the tests. A missing tool fails the test.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crashtrace_shaderdb::{EntryPoint, Location, Module, Site, SourceView};

pub fn shaders() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/shaders")
}

pub fn source(name: &str) -> String {
    fs::read_to_string(shaders().join(name)).unwrap()
}

pub fn variable(name: &str) -> PathBuf {
    std::env::var_os(name)
        .unwrap_or_else(|| panic!("set {name}"))
        .into()
}

/// glslang and SPIRV-Tools: the system's, or the newer ones.
pub struct Tools(PathBuf);

impl Tools {
    pub fn system() -> Self {
        Self(PathBuf::new())
    }

    pub fn newer() -> Self {
        Self(variable("CRASHTRACE_TEST_TOOLS").join("bin"))
    }

    pub fn glslang(&self, name: &str, flags: &str) -> Module {
        self.glslang_files(
            &[(name, source(name).as_bytes())],
            &format!("--target-env vulkan1.1 {flags}"),
        )
    }

    /// Compiles the first file.
    pub fn glslang_files(&self, files: &[(&str, &[u8])], flags: &str) -> Module {
        let arguments = format!("-V {flags} {} -o out.spv", files[0].0);
        produce(&self.0.join("glslangValidator"), &arguments, files)
    }

    pub fn optimise(&self, module: &Module, flags: &str) -> Module {
        let files = [("in.spv", &*module.to_bytes())];
        produce(
            &self.0.join("spirv-opt"),
            &format!("{flags} in.spv -o out.spv"),
            &files,
        )
    }

    pub fn assemble(&self, text: &str) -> Module {
        let arguments = "--target-env vulkan1.2 in.spvasm -o out.spv";
        produce(
            &self.0.join("spirv-as"),
            arguments,
            &[("in.spvasm", text.as_bytes())],
        )
    }

    pub fn disassemble(&self, code: &[u8]) -> String {
        let (output, _) = run(
            &self.0.join("spirv-dis"),
            "--raw-id --no-header --no-indent in.spv",
            &[("in.spv", code)],
        );
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn validate(&self, code: &[u8]) -> Result<(), String> {
        self.validate_with(code, "")
    }

    pub fn validate_with(&self, code: &[u8], flags: &str) -> Result<(), String> {
        let (output, _) = run(
            &self.0.join("spirv-val"),
            &format!("--scalar-block-layout {flags} in.spv"),
            &[("in.spv", code)],
        );
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

pub fn slang(name: &str, flags: &str) -> Module {
    slang_files(
        &[(name, source(name).as_bytes())],
        &format!("-stage compute {flags}"),
    )
}

/// Compiles the first file.
pub fn slang_files(files: &[(&str, &[u8])], flags: &str) -> Module {
    let arguments = format!(
        "{} -target spirv -entry main -O0 {flags} -o out.spv",
        files[0].0
    );
    produce(&variable("CRASHTRACE_TEST_SLANGC"), &arguments, files)
}

pub fn committed(name: &str) -> Module {
    Module::parse(&fs::read(shaders().join(name)).unwrap()).unwrap()
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn run(program: &Path, arguments: &str, files: &[(&str, &[u8])]) -> (Output, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    files
        .iter()
        .for_each(|(name, bytes)| write(&dir.path().join(name), bytes));
    let output = Command::new(program)
        .args(arguments.split_whitespace())
        .current_dir(&dir)
        .output();
    (
        output.unwrap_or_else(|error| panic!("{}: {error}", program.display())),
        dir,
    )
}

fn produce(program: &Path, arguments: &str, files: &[(&str, &[u8])]) -> Module {
    let (output, dir) = run(program, arguments, files);
    assert!(output.status.success(), "{arguments}: {output:?}");
    Module::parse(&fs::read(dir.path().join("out.spv")).unwrap()).unwrap()
}

pub fn entry(module: &Module) -> EntryPoint {
    module.entry_points().remove(0)
}

pub fn view(module: &Module) -> SourceView {
    SourceView::from_debug_info(module, &entry(module), &[]).unwrap()
}

/// The word after `// @` on a site's line.
pub fn tag(view: &SourceView, site: Site) -> String {
    let text = view
        .locate(site)
        .and_then(|location| location.text)
        .unwrap_or_default();
    text.split_once("// @")
        .map_or(format!("untagged: {text}"), |(_, tag)| tag.into())
}

pub fn line_of(text: &str, tag: &str) -> u32 {
    text.lines()
        .position(|line| line.ends_with(&format!("// @{tag}")))
        .unwrap() as u32
        + 1
}

/// Where the module writes through a descriptor, in the order of its code.
pub fn stores(module: &Module, view: &SourceView) -> Vec<Option<Location>> {
    let accesses = module.analyze(&entry(module)).descriptor_accesses;
    let writes = accesses
        .iter()
        .filter(|access| access.kind == crashtrace_shaderdb::AccessKind::Write);
    writes.map(|access| view.locate(access.site)).collect()
}

pub fn stack(location: &Location) -> Vec<(&str, u32)> {
    let frames = location.call_stack.iter();
    frames
        .map(|frame| {
            (
                frame.function.as_deref().unwrap_or("?"),
                frame.line.unwrap_or(0),
            )
        })
        .collect()
}

pub fn contains(haystack: &[u8], needle: &str) -> bool {
    haystack
        .windows(needle.len())
        .any(|window| window == needle.as_bytes())
}

pub fn words(code: &[u8]) -> Vec<u32> {
    code.as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect()
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The index of each instruction's first word.
pub fn starts(words: &[u32]) -> Vec<usize> {
    let next = |&start: &usize| {
        Some(start + (words[start] >> 16) as usize).filter(|&next| next < words.len())
    };
    std::iter::successors(Some(5), next).collect()
}

/// A compute shader in assembly that stores `value`, with more instructions in each section.
#[derive(Default)]
pub struct Assembly<'a> {
    pub strings: &'a str,
    pub globals: &'a str,
    pub body: &'a str,
    pub value: u32,
}

impl Assembly<'_> {
    pub fn text(&self) -> String {
        let Self {
            strings,
            globals,
            body,
            value,
        } = self;
        format!(
            r#"OpCapability Shader
            OpExtension "SPV_KHR_non_semantic_info"
            %debug = OpExtInstImport "NonSemantic.Shader.DebugInfo.100"
            OpMemoryModel Logical GLSL450
            OpEntryPoint GLCompute %main "main" %buffer
            OpExecutionMode %main LocalSize 1 1 1
            {strings}
            OpDecorate %block Block
            OpMemberDecorate %block 0 Offset 0
            OpDecorate %buffer DescriptorSet 0
            OpDecorate %buffer Binding 0
            %void = OpTypeVoid
            %signature = OpTypeFunction %void
            %uint = OpTypeInt 32 0
            %block = OpTypeStruct %uint
            %to_block = OpTypePointer StorageBuffer %block
            %to_uint = OpTypePointer StorageBuffer %uint
            %buffer = OpVariable %to_block StorageBuffer
            %zero = OpConstant %uint 0
            %value = OpConstant %uint {value}
            {globals}
            %main = OpFunction %void None %signature
            %first = OpLabel
            %cell = OpAccessChain %to_uint %buffer %zero
            {body}
            OpStore %cell %value
            OpReturn
            OpFunctionEnd"#
        )
    }

    pub fn build(&self) -> Module {
        Tools::system().assemble(&self.text())
    }
}

/// Stores `value` at line 2 of a file with that name and text.
pub fn debug_build(value: u32, file: &str, text: &str, build_id: Option<&str>) -> Module {
    let id = build_id.map_or(String::new(), |id| {
        format!("%id = OpString \"{id}\"\n%path = OpString \"/home/someone/pdb\"")
    });
    let strings = format!("{id}\n%file = OpString \"{file}\"\nOpSource GLSL 460 %file \"{text}\"");
    let globals = build_id.map_or("", |_| {
        "%a = OpExtInst %void %debug DebugBuildIdentifier %id %zero
         %b = OpExtInst %void %debug DebugStoragePath %path"
    });
    Assembly {
        strings: &strings,
        globals,
        body: "OpLine %file 2 0",
        value,
    }
    .build()
}
