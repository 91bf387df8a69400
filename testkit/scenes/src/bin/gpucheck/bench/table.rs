//! The results, as a Markdown table that is printed row by row.

const NAME_WIDTH: usize = 60;
const CELL_WIDTH: usize = 10;

/// How a layer's figure is set against that of no layer.
#[derive(Clone, Copy)]
pub enum Shown {
    Ratio,
    Added,
    AsItIs,
}

pub struct Row {
    pub name: String,
    goal: &'static str,
    unit: &'static str,
    shown: Shown,
}

impl Row {
    pub fn new(name: &str, goal: &'static str, unit: &'static str, shown: Shown) -> Self {
        Self {
            name: name.into(),
            goal,
            unit,
            shown,
        }
    }

    /// Three significant digits, and two decimals at most.
    fn figure(&self, value: f64) -> String {
        let decimals = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
        let space = if matches!(self.unit, "x" | "") {
            ""
        } else {
            " "
        };
        format!("{value:.decimals$}{space}{}", self.unit)
    }

    fn cells(&self, values: &[Option<f64>]) -> Vec<String> {
        let bare = values.first().copied().flatten();
        let cell = |(index, value): (usize, &Option<f64>)| match (self.shown, bare, *value) {
            (_, _, None) => "-".into(),
            (_, _, Some(f64::INFINITY)) => "unfinished".into(),
            (Shown::Ratio, Some(bare), Some(value)) if index > 0 => format!("{:.2}x", value / bare),
            (Shown::Added, Some(bare), Some(value)) if index > 0 => {
                let sign = if value < bare { "" } else { "+" };
                format!("{sign}{}", self.figure(value - bare))
            }
            (_, _, Some(value)) => self.figure(value),
        };
        values.iter().enumerate().map(cell).collect()
    }
}

pub struct Table(());

impl Table {
    pub fn start<'a>(titles: impl Iterator<Item = &'a str>) -> Self {
        let titles: Vec<_> = titles.map(String::from).collect();
        print_line("", &titles, "goal");
        print_line("---", &vec!["--:".into(); titles.len()], "--:");
        Self(())
    }

    /// The first value is that of no layer.
    pub fn print(&self, row: &Row, values: &[Option<f64>]) {
        print_line(&row.name, &row.cells(values), row.goal);
    }
}

fn print_line(name: &str, cells: &[String], goal: &str) {
    let cells: String = cells
        .iter()
        .map(|cell| format!(" {cell:>CELL_WIDTH$} |"))
        .collect();
    println!("| {name:NAME_WIDTH$} |{cells} {goal:>CELL_WIDTH$} |");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layer_is_set_against_no_layer() {
        let values = [Some(40.0), Some(50.0), Some(39.5), None];
        let cells = |shown| Row::new("", "", "ns", shown).cells(&values);
        assert_eq!(cells(Shown::Ratio), ["40.0 ns", "1.25x", "0.99x", "-"]);
        assert_eq!(
            cells(Shown::Added),
            ["40.0 ns", "+10.0 ns", "-0.50 ns", "-"]
        );
        assert_eq!(cells(Shown::AsItIs), ["40.0 ns", "50.0 ns", "39.5 ns", "-"]);
    }
}
