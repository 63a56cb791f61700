//! Prints kernels as a Markdown table, aligned so that it reads in a terminal too.

use super::{chip::Chip, kernel::Kernel};

const HEADINGS: [&str; 12] = [
    "job",
    "kernel",
    "registers",
    "waves",
    "shared bytes",
    "spilled",
    "ALU a turn",
    "ALU for each",
    "loads",
    "before a wait",
    "ahead",
    "full waits",
];

/// Each kernel comes with its job.
pub fn render<'a>(chip: Chip, kernels: impl IntoIterator<Item = (String, &'a Kernel)>) -> String {
    let mut rows = vec![HEADINGS.map(String::from), HEADINGS.map(|_| "---".into())];
    rows.extend(kernels.into_iter().map(|(job, kernel)| cells(chip, job, kernel)));
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or_default());
    let line = |row: &[String; HEADINGS.len()]| {
        row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}

fn cells(chip: Chip, job: String, kernel: &Kernel) -> [String; HEADINGS.len()] {
    let Kernel { name, resources, counts, .. } = kernel;
    let share = format!("{:.2} a {}", kernel.alu_per_unit(), kernel.unit());
    [
        job,
        name.clone(),
        resources.registers.to_string(),
        format!("{} x {}", resources.waves, resources.wave),
        resources.shared_bytes.to_string(),
        resources.spilled_bytes.to_string(),
        counts.alu.to_string(),
        match () {
            _ if counts.is_partial => format!("{share}, inner loop once"),
            _ if kernel.has_wmma() => format!("{share}, {:.1} cycles", kernel.cycles_per_wmma(chip)),
            _ => share,
        },
        counts.loads.to_string(),
        counts.loads_before_wait.to_string(),
        counts.loads_ahead.to_string(),
        counts.full_waits.to_string(),
    ]
}
