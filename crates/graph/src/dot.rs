//! Graphs in Graphviz's DOT language.

use std::fmt::{self, Display, Formatter, Write};

use crate::{Connection, Direction, Element, Hypergraph, KernelGraph};

impl<N: Display, E: Display> Hypergraph<N, E> {
    /// The graph in DOT: nodes as ovals, edges as boxes, and operands in slot order from the left.
    pub fn to_dot(&self) -> String {
        format!("digraph {{\n{}}}\n", fmt::from_fn(|f| self.write_items("", f)))
    }

    fn write_items(&self, prefix: &str, f: &mut Formatter<'_>) -> fmt::Result {
        for (tag, element) in self.elements() {
            let (label, shape): (&dyn Display, _) = match element {
                Element::Node(node) => (node, ""),
                Element::Edge(edge) => (edge, ",shape=box"),
            };
            writeln!(f, "\"{prefix}{tag}\"[label=\"{}({tag})\"{shape}];", escaped(label))?;
        }
        for from in self.tags() {
            for to in self.ordered(from, Direction::Forward) {
                writeln!(f, "\"{prefix}{from}\" -> \"{prefix}{to}\"")?;
            }
        }
        for (edge, _) in self.edges() {
            for side in [Direction::Reverse, Direction::Forward] {
                let nodes = self.ordered(edge, side);
                if nodes.len() > 1 {
                    let ids: Vec<_> =
                        nodes.iter().map(|tag| format!("\"{prefix}{tag}\"")).collect();
                    writeln!(f, "{{\nrank=same\n{}[style=invis]\nrankdir=LR\n}}", ids.join("->"))?;
                }
            }
        }
        Ok(())
    }
}

impl KernelGraph {
    /// Both graphs in DOT, the control graph as a cluster, under `title` if there is one.
    pub fn to_dot(&self, title: Option<&str>) -> String {
        self.dot(title, Vec::new())
    }

    /// As [`to_dot`](Self::to_dot), with a labelled stub at both ends of each connection. Arrows
    /// from one graph to the other would tangle the drawing.
    pub fn to_dot_with_connections(&self, title: Option<&str>) -> String {
        self.dot(title, self.mapper.connections().collect())
    }

    fn dot(&self, title: Option<&str>, mut connections: Vec<Connection>) -> String {
        let ends = |connection: &Connection| (connection.control, connection.coordinate);
        connections.sort_by_key(ends);
        let items = fmt::from_fn(|f| {
            if let Some(title) = title {
                writeln!(f, "labelloc=\"t\";\nlabel=\"{}\";", escaped(&title))?;
            }
            self.coordinates.write_items("coord", f)?;
            writeln!(f, "subgraph clusterCF {{\nlabel=\"Control Graph\";")?;
            self.control.write_items("cntrl", f)?;
            writeln!(f, "}}")?;
            // Connections with the same ends share their stubs, which list every spec.
            for group in connections.chunk_by(|a, b| ends(a) == ends(b)) {
                let (control, coordinate) = ends(&group[0]);
                let specs: Vec<_> = group.iter().map(|each| each.spec.to_string()).collect();
                let label = format!("{control}->{coordinate}: {}", specs.join(", "));
                for (from, stub) in [
                    (format!("coord{coordinate}"), format!("to_cntrl_{coordinate}_{control}")),
                    (format!("cntrl{control}"), format!("to_coord_{control}_{coordinate}")),
                ] {
                    writeln!(f, "\"{from}\" -> \"{stub}\"")?;
                    writeln!(f, "\"{stub}\"[label=\"{label}\", shape=cds]")?;
                }
            }
            Ok(())
        });
        format!("digraph {{\n{items}}}\n")
    }
}

/// `text` as it must stand between quotes for Graphviz to draw it literally.
fn escaped(text: &dyn Display) -> impl Display {
    fmt::from_fn(move |f| {
        text.to_string().chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            // Graphviz reads HTML entities even in plain labels.
            '&' => f.write_str("&amp;"),
            '\n' => f.write_str("\\n"),
            _ if character.is_control() => write!(f, "\\{}", character.escape_unicode()),
            _ => f.write_char(character),
        })
    })
}
