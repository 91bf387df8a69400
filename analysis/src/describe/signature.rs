//! A name for the bug that holds no handle, address, time or count.

use xxhash_rust::xxh3::xxh3_64;

use crate::case::Case;
use crate::report::{Report, spelling};
use crate::verdict::Finding;

/// `report` has its suspects. Source lines stay out: they depend on the databases at hand.
pub(crate) fn signature(case: &Case, finding: &Finding, report: &Report) -> String {
    let mut parts: Vec<_> = finding
        .subjects
        .iter()
        .map(|it| without_numbers(it))
        .collect();
    if let Some(first) = report
        .suspects
        .first()
        .filter(|_| !finding.is_command_incidental)
    {
        let command = ["KHR", "EXT", "AMD"]
            .iter()
            .find_map(|it| first.command.strip_suffix(it));
        parts.push(command.unwrap_or(&first.command).to_owned());
        let mut labels: Vec<_> = first.labels.iter().map(|it| without_numbers(it)).collect();
        // A label that is never closed repeats once per frame.
        labels.dedup();
        parts.extend(labels);
        parts.extend(first.pipeline.as_deref().map(without_numbers));
        for hash in first.shaders.iter().take(16) {
            let recorded = case.snapshot.shaders.iter().find(|it| it.hash == *hash);
            parts.push(
                recorded
                    .and_then(|it| it.structural_hash.as_ref())
                    .unwrap_or(hash)
                    .clone(),
            );
        }
    }
    format!(
        "{}-{:016x}",
        spelling(finding.verdict.kind),
        xxh3_64(parts.join("\0").as_bytes())
    )
}

/// `frame 1234` and `buffer 0x7f3a` become `frame #` and `buffer #`.
fn without_numbers(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(|it: char| it.is_ascii_digit()) {
        plain.push_str(&rest[..start]);
        plain.push('#');
        rest = match rest[start..].strip_prefix("0x") {
            Some(digits) => digits.trim_start_matches(|it: char| it.is_ascii_hexdigit()),
            None => rest[start..].trim_start_matches(|it: char| it.is_ascii_digit()),
        };
    }
    plain + rest
}
