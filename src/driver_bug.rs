//! What a driver's vendor needs to look into a miscompile.

use crashtrace_analysis::views::stepping;
use crashtrace_analysis::{Difference, Options, VerdictKind, analyze, spelling};
use crashtrace_dump::Dump;

use crate::output_folder::Output;
use crate::render::page::Page;
use crate::render::report::driver;
use crate::render::steps;
use crate::render::values::shown;

const FOLDER: &str = "driver-bug";

/// Writes nothing unless that is the verdict.
pub fn write(out: &mut Output, dump: &Dump, options: &Options) -> anyhow::Result<()> {
    let findings = dump.snapshot.guard.iter().flat_map(|it| &it.findings);
    let recorded = Vec::from_iter(findings.filter(|it| it.recording.is_some()));
    let report = (!recorded.is_empty()).then(|| analyze(dump, options));
    let Some(report) = report.filter(|it| it.verdict.kind == VerdictKind::Miscompile) else {
        return Ok(());
    };
    let stepping = stepping(dump, options, Some(1)).map_err(anyhow::Error::msg)?;
    let finding = recorded
        .iter()
        .find(|it| it.shader == stepping.shader && it.stage == stepping.stage);
    let (device, mut page) = (&report.device, Page::default());
    page.line(format!("Suspected miscompile: {}", report.verdict.summary));
    page.section(
        "device",
        [
            format!(
                "{} (vendor {:#x}, device {:#x})",
                device.name, device.vendor_id, device.device_id
            ),
            format!("{}, Vulkan {}", driver(device), device.api_version),
        ],
    );
    let mut about = vec![format!(
        "{} shader {}, in {}",
        spelling(stepping.stage),
        stepping.shader,
        stepping.who
    )];
    about.extend(finding.map(|it| format!("entry point {}", it.entry_point)));
    let constants = finding
        .and_then(|it| it.recording.as_ref())
        .into_iter()
        .flat_map(|it| &it.constants);
    about.extend(constants.map(|(id, bits)| format!("specialization constant {id} = {bits}")));
    page.section("shader", about);
    page.section(
        "first line known to differ",
        stepping.result.difference.iter().flat_map(difference),
    );
    let reads = stepping.walk.steps.iter().flat_map(|it| &it.read);
    page.section(
        "what the invocation read, in order",
        reads.map(|(name, it)| format!("{name} = {}", shown(it))),
    );
    page.section(
        "evidence",
        report.verdict.evidence.iter().map(|it| format!("- {it}")),
    );
    page.section(
        "files",
        [
            "shader.spv: the application's module, if the dump holds it. The driver compiled it with crashtrace's checks added",
            "steps.txt, steps.json: each line that the invocation ran, with the values that the code gives",
            "These hold the shader's source and the application's data: read them before you send them",
        ]
        .map(String::from),
    );
    let plain = |text: String| anstream::adapter::strip_str(&text).to_string();
    out.write(&[FOLDER, "README.txt"], plain(page.finish()).as_bytes())?;
    out.write(
        &[FOLDER, "steps.txt"],
        plain(steps::text(&stepping)).as_bytes(),
    )?;
    out.write(
        &[FOLDER, "steps.json"],
        &serde_json::to_vec_pretty(&stepping)?,
    )?;
    match dump.shaders.get(&stepping.shader) {
        Some(code) => out.write(&[FOLDER, "shader.spv"], code),
        None => Ok(()),
    }
}

fn difference(difference: &Difference) -> Vec<String> {
    let place = difference.location.as_ref().map(|it| {
        format!(
            "{}:{}: {}",
            it.file,
            it.line,
            it.text.as_deref().unwrap_or("").trim()
        )
    });
    let values = [
        format!("instruction: {}", difference.instruction),
        format!("expected: {}", shown(&difference.replay)),
        format!("the GPU had: {}", shown(&difference.gpu)),
    ];
    place.into_iter().chain(values).collect()
}
