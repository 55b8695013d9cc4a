//! Who a person is, whichever channel they answer on.

use std::collections::BTreeMap;

use serde::Deserialize;

/// How one approver is known on each channel: an `[approvers.NAME]` table. Over HTTP, it is their token's name.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Person {
    /// Their user on this machine, if it is not their name.
    pub os_user: Option<String>,
    /// Their Telegram user id.
    pub telegram: Option<u64>,
}

/// The named approvers.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Person>")]
pub struct People(BTreeMap<String, Person>);

impl TryFrom<BTreeMap<String, Person>> for People {
    type Error = String;

    fn try_from(people: BTreeMap<String, Person>) -> Result<Self, String> {
        for (at, (name, person)) in people.iter().enumerate() {
            let shares = |other: &Person| {
                (person.os_user.is_some() && other.os_user == person.os_user)
                    || (person.telegram.is_some() && other.telegram == person.telegram)
            };
            if let Some((other, _)) = people.iter().take(at).find(|(_, other)| shares(other)) {
                return Err(format!(
                    "the approvers {other} and {name} have the same os_user or telegram id; make them one approver"
                ));
            }
        }
        Ok(Self(people))
    }
}

impl People {
    /// The person at this process's terminal.
    pub fn at_terminal(&self) -> String {
        let user = crate::base::platform::os_user();
        match self.0.iter().find(|(_, person)| person.os_user.as_ref() == Some(&user)) {
            Some((name, _)) => name.clone(),
            // The approver of that name is somebody else.
            None if self
                .0
                .iter()
                .any(|(name, person)| is_same_person(name, &user) && person.os_user.is_some()) =>
            {
                format!("os:{user}")
            }
            None => user,
        }
    }

    /// The approver whom a token's or a pairing's name stands for: an approver's `os_user` means that approver.
    pub fn name_of<'a>(&'a self, name: &'a str) -> &'a str {
        let is_theirs =
            |person: &Person| person.os_user.as_ref().is_some_and(|user| is_same_person(user, name));
        let own = self.0.keys().find(|own| is_same_person(own, name));
        own.or(self.0.iter().find(|(_, person)| is_theirs(person)).map(|(own, _)| own))
            .map_or(name, String::as_str)
    }

    /// Each named approver with a Telegram id.
    pub fn on_telegram(&self) -> impl Iterator<Item = (u64, &str)> {
        self.0.iter().filter_map(|(name, person)| Some((person.telegram?, name.as_str())))
    }
}

/// `Ana` and `ana` must not count as two.
pub(crate) fn is_same_person(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}
