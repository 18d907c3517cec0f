//! Plots, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::metric::three_figures;
use super::{Case, Metric, Report, Round, Series};

/// Distinct with the common kinds of colour blindness too.
const COLORS: [RGBColor; 6] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(90, 90, 90),
];
const GRID: RGBColor = RGBColor(225, 225, 225);
const FONT: (&str, u32) = ("sans-serif", 15);
const CAPTION_FONT: (&str, u32) = ("sans-serif", 18);
const CHART_SIZE: (u32, u32) = (540, 320);
const LEGEND_ROW: i32 = 18;
/// A longer name goes on in the next row.
const LEGEND_CHARS: usize = 44;
const LABEL_CHARS: usize = 64;

/// A finished picture, and the case that it belongs to.
pub struct Plot {
    pub name: String,
    /// The index of the case that it shows, unless it shows all.
    pub case: Option<usize>,
    pub svg: String,
}

pub fn draw(report: &Report) -> Result<Vec<Plot>> {
    let (mut plots, palette) = (Vec::new(), Palette(report.names()));
    plots.extend(advantages(report, &palette)?.map(|svg| Plot {
        name: "summary".to_owned(),
        case: None,
        svg,
    }));
    for (index, case) in report.cases.iter().enumerate() {
        let charts = match case.is_sweep() {
            true => [sweep(case, Metric::P50), sweep(case, Metric::P99)],
            false => [percentiles(case), timeline(case)],
        };
        for chart in charts.iter().filter(|chart| chart.lines.iter().any(|it| it.1.len() > 1)) {
            let name = format!("{}-{}", case.name, chart.name);
            plots.push(Plot {
                name,
                case: Some(index),
                svg: svg(chart.size(), |it| chart.draw(it, &palette))?,
            });
        }
    }
    Ok(plots)
}

/// What a chart is drawn on.
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn svg(size: (u32, u32), draw: impl FnOnce(&Area) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
    area.fill(&WHITE)?;
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(text)
}

/// Every server of a report, so that each has one colour in all its plots.
struct Palette<'a>(Vec<&'a str>);

impl Palette<'_> {
    fn color(&self, name: &str) -> RGBAColor {
        /// Steps round the circle of hues without coming back to one.
        const GOLDEN: f64 = 0.618_034;
        let place = self.0.iter().position(|it| *it == name).expect("it is in the report");
        COLORS
            .get(place)
            .map_or(HSLColor((place as f64 * GOLDEN).fract(), 0.7, 0.3).to_rgba(), Color::to_rgba)
    }
}

fn rows_of(text: &str, width: usize) -> Vec<String> {
    textwrap::wrap(text, width).into_iter().map(Into::into).collect()
}

/// A scale, with the function that labels it.
#[derive(Clone, Copy)]
enum Axis {
    Linear(fn(f64) -> String),
    /// Covers whole powers of ten.
    Log(fn(f64) -> String),
}

impl Axis {
    fn place(self, value: f64) -> f64 {
        if let Axis::Log(_) = self { value.max(1e-3).log10() } else { value }
    }

    fn label(self, place: f64) -> String {
        match self {
            Axis::Linear(show) => show(place),
            Axis::Log(show) => show(10f64.powf(place)),
        }
    }

    fn range(self, values: impl Iterator<Item = f64> + Clone) -> std::ops::Range<f64> {
        let places = values.map(|value| self.place(value));
        let (low, high) =
            (places.clone().fold(f64::MAX, f64::min), places.fold(f64::MIN, f64::max));
        match self {
            Axis::Linear(_) => 0.0..(high * 1.05).max(1.0),
            Axis::Log(_) => low.floor()..(high - 1e-6).ceil().max(low.floor() + 1.0) + 0.01,
        }
    }
}

const LATENCY: Axis = Axis::Log(|us| Metric::P50.show(us));
const THROUGHPUT: Axis = Axis::Linear(|rate| Metric::Throughput.show(rate));

/// A target's name and its points.
type Line<'a> = (&'a str, Vec<(f64, f64)>);

/// A plot that has yet to be drawn.
struct Chart<'a> {
    name: &'static str,
    caption: String,
    axes: (Axis, Axis),
    lines: Vec<Line<'a>>,
}

impl Chart<'_> {
    fn draw(&self, area: &Area, palette: &Palette) -> Result<()> {
        let (x, y) = self.axes;
        let points = self.lines.iter().flat_map(|(_, points)| points);
        let (area, legend) = area.split_vertically(CHART_SIZE.1);
        let mut chart = ChartBuilder::on(&area)
            .caption(&self.caption, CAPTION_FONT)
            .margin(12)
            .margin_right(30)
            .x_label_area_size(24)
            .y_label_area_size(64)
            .build_cartesian_2d(
                x.range(points.clone().map(|it| it.0)),
                y.range(points.map(|it| it.1)),
            )?;
        chart
            .configure_mesh()
            .x_labels(8)
            .y_labels(9)
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&|&place| x.label(place))
            .y_label_formatter(&|&place| y.label(place))
            .draw()?;
        let mut rows = (4..).step_by(LEGEND_ROW as usize);
        for (name, points) in &self.lines {
            let style = palette.color(name).filled().stroke_width(2);
            let places = points.iter().map(|point| (x.place(point.0), y.place(point.1)));
            chart.draw_series(LineSeries::new(places, style).point_size(2))?;
            for (part, y) in rows_of(name, LEGEND_CHARS).into_iter().zip(&mut rows) {
                legend.draw(&PathElement::new([(76, y + 6), (94, y + 6)], style))?;
                legend.draw(&Text::new(part, (100, y), FONT))?;
            }
        }
        Ok(())
    }

    /// The legend goes below, where it hides no line.
    fn size(&self) -> (u32, u32) {
        let rows: usize = self.lines.iter().map(|line| rows_of(line.0, LEGEND_CHARS).len()).sum();
        (CHART_SIZE.0, CHART_SIZE.1 + LEGEND_ROW as u32 * rows as u32 + 8)
    }
}

fn lines(case: &Case, points: impl Fn(&Series) -> Vec<(f64, f64)>) -> Vec<Line<'_>> {
    case.targets.iter().map(|series| (series.name.as_str(), points(series))).collect()
}

fn percentiles(case: &Case) -> Chart<'_> {
    let percentile = |one_in: f64| {
        let decimals = ((one_in.log10() - 1e-6).ceil() as usize).saturating_sub(2);
        format!("{:.decimals$}%", 100.0 - 100.0 / one_in)
    };
    let point = |&(percentile, us): &(f64, f64)| (100.0 / (100.0 - percentile), us);
    Chart {
        name: "percentiles",
        caption: "Latency by percentile".to_owned(),
        axes: (Axis::Log(percentile), LATENCY),
        lines: lines(case, |series| series.median_curve().iter().map(point).collect()),
    }
}

fn timeline(case: &Case) -> Chart<'_> {
    let whole_seconds = |series: &Series| {
        let rounds = series.rounds.iter();
        let seconds = rounds.flat_map(|it| it.timeline.iter().take(it.seconds as usize)).zip(1..);
        seconds.map(|(second, end)| (f64::from(end), second.operations as f64)).collect()
    };
    Chart {
        name: "timeline",
        caption: "Throughput in each second, round after round".to_owned(),
        axes: (
            Axis::Linear(|seconds| format!("{} s", (seconds * 10.0).round() / 10.0)),
            THROUGHPUT,
        ),
        lines: lines(case, whole_seconds),
    }
}

fn sweep(case: &Case, metric: Metric) -> Chart<'_> {
    let point = |round: &Round| round.get(Metric::Throughput).zip(round.get(metric));
    Chart {
        name: metric.label(),
        caption: format!("{} latency against achieved load", metric.label()),
        axes: (THROUGHPUT, LATENCY),
        lines: lines(case, |series| series.rounds.iter().filter_map(point).collect()),
    }
}

/// A bar for each headline, from 1× on a logarithmic scale: wins go right and losses go left.
fn advantages(report: &Report, palette: &Palette) -> Result<Option<String>> {
    const ROW: i32 = 24;
    const TOP: i32 = 44;
    const LABELS: i32 = 560;
    const BARS: f64 = 420.0;
    let mut bars = Vec::new();
    for case in &report.cases {
        for &metric in &case.headline {
            for series in &case.targets {
                let label = format!("{}: {}, {}", case.title, metric.label(), series.name);
                let (label, color) = (rows_of(&label, LABEL_CHARS), palette.color(&series.name));
                bars.extend(series.advantage.get(&metric).map(|&ratio| (label, ratio, color)));
            }
        }
    }
    let Some(baseline) = report.cases.iter().find(|it| it.targets.len() > 1) else {
        return Ok(None);
    };
    if bars.is_empty() {
        return Ok(None);
    }
    let (low, high) =
        bars.iter().fold((1f64, 2f64), |(low, high), bar| (low.min(bar.1), high.max(bar.1)));
    let x = |ratio: f64| LABELS + 12 + (BARS * (ratio / low).ln() / (high / low).ln()) as i32;
    let bottom = TOP + ROW * bars.iter().map(|bar| bar.0.len() as i32).sum::<i32>();
    let text = |side| TextStyle::from(FONT.into_font()).pos(Pos::new(side, VPos::Center));
    let draw = |area: &Area| {
        let same = report
            .cases
            .iter()
            .filter(|it| it.targets.len() > 1)
            .all(|it| it.targets[0].name == baseline.targets[0].name);
        let rival =
            if same { baseline.targets[0].name.as_str() } else { "each case's first target" };
        area.draw(&Text::new(
            format!("Times better than {rival} (log scale)"),
            (12, 12),
            CAPTION_FONT,
        ))?;
        let mut rows = (TOP + ROW / 2..).step_by(ROW as usize).peekable();
        for (label, ratio, color) in &bars {
            let y = *rows.peek().expect("the rows never end");
            for (part, y) in label.iter().zip(&mut rows) {
                area.draw(&Text::new(part.as_str(), (LABELS, y), text(HPos::Right)))?;
            }
            area.draw(&Rectangle::new([(x(1.0), y - 8), (x(*ratio), y + 8)], color.filled()))?;
            let value = format!("{}×", three_figures(*ratio));
            area.draw(&Text::new(value, (x(ratio.max(1.0)) + 6, y), text(HPos::Left)))?;
        }
        Ok(area.draw(&PathElement::new([(x(1.0), TOP), (x(1.0), bottom)], BLACK))?)
    };
    svg((2 * CHART_SIZE.0, bottom as u32 + 12), draw).map(Some)
}
