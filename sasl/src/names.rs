//! From a Kerberos principal to the name that `sasl` ACLs hold.

use regex_lite::{Captures, Regex};

use crate::{Outcome, gss};

/// The parts of `service/host@REALM`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Principal<'a> {
    pub service: &'a str,
    pub host: Option<&'a str>,
    pub realm: &'a str,
}

impl<'a> Principal<'a> {
    /// Refuses an escaped `/` or `@`, with which one name could pass for another.
    pub fn parse(text: &'a str) -> Outcome<Self> {
        let parts = text.split_once('@').map(|(name, realm)| {
            let (service, host) =
                name.split_once('/').map_or((name, None), |it| (it.0, Some(it.1)));
            Principal { service, host, realm }
        });
        let is_plain = |it: &str| !it.is_empty() && !it.contains(['/', '@', '\\']);
        let parts =
            parts.filter(|it| [it.service, it.realm].into_iter().chain(it.host).all(is_plain));
        parts
            .ok_or_else(|| format!("its principal, {text:?}, is not name@REALM or name/host@REALM"))
    }
}

/// One of `security.auth_to_local`.
#[derive(Debug)]
enum Rule {
    /// The first part of a principal in the default realm.
    Default,
    Format {
        parts: usize,
        /// `$0` is the realm, and `$1` and `$2` are the parts.
        format: String,
        filter: Option<Regex>,
        /// What to find, what to put there, and how often, where 0 is everywhere.
        substitution: Option<(Regex, String, usize)>,
    },
}

/// `security.auth_to_local`, and the two `kerberos.remove*` keys.
#[derive(Debug)]
pub struct NameRules {
    rules: Vec<Rule>,
    default_realm: String,
    pub removes_host: bool,
    pub removes_realm: bool,
}

fn regex(pattern: &str) -> Outcome<Regex> {
    Regex::new(pattern).map_err(|why| format!("the pattern {pattern:?} cannot be used: {why}"))
}

impl NameRules {
    pub fn parse(text: &str) -> Outcome<NameRules> {
        Ok(NameRules { default_realm: gss::default_realm().unwrap_or_default(), ..Self::of(text)? })
    }

    fn of(text: &str) -> Outcome<NameRules> {
        let syntax = regex(
            r"^(?:DEFAULT|RULE:\[(\d{1,3}):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?)\s*",
        )?;
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let found = syntax.captures(rest).ok_or_else(|| {
                format!("{rest:?} is no rule; write DEFAULT, or RULE:[2:$1@$0](.*@REALM)s/@.*//")
            })?;
            rules.push(Rule::of(&found)?);
            rest = &rest[found[0].len()..];
        }
        Ok(NameRules {
            rules,
            default_realm: String::new(),
            removes_host: false,
            removes_realm: false,
        })
    }

    /// A principal that no rule shortens keeps its whole name, and so passes for no local user.
    pub fn name_of(&self, principal: &str) -> Outcome<String> {
        let parts = Principal::parse(principal)?;
        let short = self.rules.iter().find_map(|rule| rule.apply(&parts, &self.default_realm));
        let Some(mut name) = short.filter(|name| !name.contains(['/', '@'])) else {
            return Ok(principal.into());
        };
        name.extend(parts.host.filter(|_| !self.removes_host).into_iter().flat_map(|it| ["/", it]));
        name.extend((!self.removes_realm).then_some(["@", parts.realm]).into_iter().flatten());
        Ok(name)
    }
}

impl Rule {
    fn of(found: &Captures<'_>) -> Outcome<Rule> {
        let group = |number| found.get(number).map(|it| it.as_str());
        let Some(parts) = group(1).and_then(|it| it.parse().ok()) else { return Ok(Rule::Default) };
        let known = |it: &str| it.parse::<usize>().is_ok_and(|number| number <= parts);
        if !regex(r"\$(\d*)")?.captures_iter(&found[2]).all(|it| known(&it[1])) {
            return Err(format!("{:?} may use only $0 to ${parts}", &found[2]));
        }
        // In Java `$1x` is the group and then a letter, and a backslash quotes what follows it.
        let replacement =
            regex(r"\\(.)|\$(\d)")?.replace_all(group(5).unwrap_or(""), |it: &Captures<'_>| {
                it.get(1)
                    .map_or_else(|| format!("${{{}}}", &it[2]), |it| it.as_str().replace('$', "$$"))
            });
        let from = group(4).map(regex).transpose()?;
        Ok(Rule::Format {
            parts,
            format: found[2].into(),
            filter: group(3).map(|it| regex(&format!("^(?:{it})$"))).transpose()?,
            substitution: from.map(|from| (from, replacement.into(), group(6).is_none().into())),
        })
    }

    fn apply(&self, principal: &Principal<'_>, default_realm: &str) -> Option<String> {
        let Rule::Format { parts, format, filter, substitution } = self else {
            return (principal.realm == default_realm).then(|| principal.service.into());
        };
        let values =
            Vec::from_iter([principal.realm, principal.service].into_iter().chain(principal.host));
        (values.len() == parts + 1).then_some(())?;
        let mut pieces = format.split('$');
        let mut name = pieces.next()?.to_owned();
        for piece in pieces {
            let text = piece.trim_start_matches(|it: char| it.is_ascii_digit());
            name.extend([values[piece[..piece.len() - text.len()].parse::<usize>().ok()?], text]);
        }
        filter.as_ref().is_none_or(|filter| filter.is_match(&name)).then_some(())?;
        let substitute =
            |(from, to, limit): &(Regex, String, _)| from.replacen(&name, *limit, to).into();
        Some(substitution.as_ref().map_or(name.clone(), substitute))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(rules: &str, removes: [bool; 2], principal: &str) -> Outcome<String> {
        let ([removes_host, removes_realm], default_realm) = (removes, "HOME".into());
        NameRules { removes_host, removes_realm, default_realm, ..NameRules::of(rules)? }
            .name_of(principal)
    }

    #[test]
    fn the_host_and_the_realm_go_only_from_a_principal_that_a_rule_shortens() {
        for (removes, principal, expected) in [
            ([false, false], "hbase/a@HOME", "hbase/a@HOME"),
            ([true, false], "hbase/a@HOME", "hbase@HOME"),
            ([false, true], "hbase/a@HOME", "hbase/a"),
            ([true, true], "hbase/a@HOME", "hbase"),
            ([true, true], "ann@HOME", "ann"),
            ([true, true], "hbase/a@AWAY", "hbase/a@AWAY"),
        ] {
            assert_eq!(name("DEFAULT", removes, principal).unwrap(), expected);
        }
    }

    #[test]
    fn the_first_rule_that_matches_decides() {
        let rules = r"RULE:[2:$1@$0](nn@AWAY)s/.*/hdfs/ RULE:[1:$1@$0](.*@AWAY)s/@.*//
                      RULE:[2:$2.$1](x\..*)s/\./_/gRULE:[1:$1](b.b)s/(b)o/$1i/ RULE:[1:$1@$0](eve@.*) DEFAULT";
        for (principal, expected) in [
            ("nn/a@AWAY", "hdfs"),
            ("xnn/a@AWAY", "xnn/a@AWAY"),
            ("ann@AWAY", "ann"),
            ("a/x.y@FAR", "x_y_a"),
            ("bob@FAR", "bib"),
            ("eve@HOME", "eve@HOME"),
            ("ann@HOME", "ann"),
        ] {
            assert_eq!(name(rules, [true, true], principal).unwrap(), expected);
        }
    }

    #[test]
    fn bad_rules_and_ambiguous_principals_are_refused() {
        for (rules, principal, cause) in [
            ("DEFAULT RULE", "a@HOME", "is no rule"),
            ("RULE:[1:$2]", "a@HOME", "only $0 to $1"),
            ("RULE:[1:$1]([)", "a@HOME", "cannot be used"),
            ("DEFAULT", r"ann\@HOME@AWAY", "is not name@REALM"),
            ("DEFAULT", r"hbase\/a@HOME", "is not name@REALM"),
            ("DEFAULT", "a/b/c@HOME", "is not name@REALM"),
        ] {
            let why = name(rules, [true, true], principal).unwrap_err();
            assert!(why.contains(cause), "{why}");
        }
    }
}
