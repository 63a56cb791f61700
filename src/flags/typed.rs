//! Tells the flags that were typed from those that came from variables.

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, parser::ValueSource};

/// Records which flags were on the command line, and adds none. Clap takes each field's value away as it reads it, so
/// this is flattened in before the flags that it is asked about.
#[derive(Clone, Default)]
pub struct Typed(Vec<String>);

impl Typed {
    /// `id` is the name of the flag's field.
    pub fn has(&self, id: &str) -> bool {
        self.0.iter().any(|typed| typed == id)
    }

    pub fn has_any_of<Flags: Args>(&self) -> bool {
        Flags::augment_args(Command::new("")).get_arguments().any(|flag| self.has(flag.get_id().as_str()))
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Typed, Error> {
        let typed = matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
        Ok(Typed(typed.map(ToString::to_string).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Typed::from_arg_matches(matches).map(|typed| *self = typed)
    }
}

impl Args for Typed {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
