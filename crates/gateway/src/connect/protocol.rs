//! The few fields of Spark Connect's messages that the gateway reads or writes.
//!
//! Their numbers are those of the files in `spark/connect/`, where they never change.

use std::collections::BTreeMap;

use prost::Message;

use super::sessions::{Effect, SessionKey, Subject};
use crate::grpc;

pub const SERVICE: &str = "/spark.connect.SparkConnectService/";

/// Every request has these two.
const SESSION_ID: usize = 1;
const USER_CONTEXT: usize = 2;
const EXECUTE_OPERATION_ID: usize = 6;
/// In `ReattachExecuteRequest` and `ReleaseExecuteRequest`.
const FOLLOW_UP_OPERATION_ID: usize = 3;
const RELEASE_ALL: usize = 5;
const INTERRUPT_BY_OPERATION_ID: i32 = 3;

const LONGEST_FIELD: usize = 64 << 10;
const LONGEST_ID: usize = 512;
/// A field's key and its length are each a varint of up to ten bytes.
const LONGEST_FIELD_HEAD: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
pub enum Method {
    ExecutePlan,
    ReattachExecute,
    ReleaseExecute,
    ReleaseSession,
    Interrupt,
    FetchErrorDetails,
    GetStatus,
    Other,
}

impl Method {
    /// Whether it is about what a server already has, so that a new server would be of no use.
    pub fn is_follow_up(self) -> bool {
        !matches!(self, Self::ExecutePlan | Self::Other)
    }

    fn fields_of_interest(self) -> &'static [usize] {
        match self {
            Self::ExecutePlan => &[SESSION_ID, USER_CONTEXT, EXECUTE_OPERATION_ID],
            Self::ReattachExecute => &[SESSION_ID, USER_CONTEXT, FOLLOW_UP_OPERATION_ID],
            Self::ReleaseExecute => &[SESSION_ID, USER_CONTEXT, FOLLOW_UP_OPERATION_ID, RELEASE_ALL],
            _ => &[SESSION_ID, USER_CONTEXT],
        }
    }
}

/// Reads a request's first message as it passes. A plan can have 128 MiB, so the message is never held whole.
pub struct RequestScanner {
    method: Method,
    state: State,
    /// The part that has come so far of gRPC's prefix, or of a field's key and length.
    head: Vec<u8>,
    message_left: usize,
    fields: BTreeMap<usize, Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Prefix,
    FieldHead,
    FieldContent {
        number: usize,
        left: usize,
    },
    /// The message has ended, or cannot be read.
    Done,
}

impl RequestScanner {
    pub fn new(method: Method) -> Self {
        Self { method, state: State::Prefix, head: Vec::new(), message_left: 0, fields: BTreeMap::new() }
    }

    /// Takes the next bytes of the request's body. Returns what it is about once, at the end of its first message.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Option<Subject> {
        while !bytes.is_empty() && self.state != State::Done {
            let Some(used) = self.advance(bytes) else {
                self.state = State::Done;
                return None;
            };
            bytes = &bytes[used..];
            if self.state == State::FieldHead && self.message_left == 0 {
                self.state = State::Done;
                return self.subject();
            }
        }
        None
    }

    /// Returns how many of the bytes it has used, or `None` if the message cannot be read.
    fn advance(&mut self, bytes: &[u8]) -> Option<usize> {
        if let State::FieldContent { number, left } = self.state {
            let used = left.min(bytes.len());
            if let Some(content) = self.fields.get_mut(&number) {
                content.extend(&bytes[..used]);
            }
            self.message_left = self.message_left.checked_sub(used)?;
            self.expect_content(number, left - used);
            return Some(used);
        }
        self.head.push(bytes[0]);
        if self.state == State::FieldHead {
            self.message_left -= 1;
            self.read_field_head()?;
        } else if let Ok(prefix) = self.head[..].try_into() {
            self.message_left = grpc::message_length(prefix)?;
            self.head.clear();
            self.state = State::FieldHead;
        }
        Some(1)
    }

    /// Moves on to the field's content if `head` is whole.
    fn read_field_head(&mut self) -> Option<()> {
        let mut head = &self.head[..];
        let mut varint = || prost::decode_length_delimiter(&mut head).ok();
        let key = varint();
        // The low three bits are the wire type: a varint, 64 bits, a length and so many bytes, or 32 bits.
        let length = match key.map(|key| key & 7) {
            Some(0) => varint().map(|_| 0),
            Some(1) => Some(8),
            Some(2) => varint(),
            Some(5) => Some(4),
            Some(_) => return None,
            None => None,
        };
        let (Some(key), Some(length)) = (key, length) else {
            return (self.head.len() < LONGEST_FIELD_HEAD).then_some(());
        };
        let number = key >> 3;
        if self.method.fields_of_interest().contains(&number) {
            if length > LONGEST_FIELD {
                return None;
            }
            self.fields.insert(number, Vec::new());
        }
        self.head.clear();
        self.expect_content(number, length);
        Some(())
    }

    fn expect_content(&mut self, number: usize, left: usize) {
        self.state = if left == 0 { State::FieldHead } else { State::FieldContent { number, left } };
    }

    fn subject(&self) -> Option<Subject> {
        let id = |number| {
            let bytes = self.fields.get(&number).filter(|bytes| bytes.len() <= LONGEST_ID)?;
            String::from_utf8(bytes.clone()).ok()
        };
        let user_context = self.fields.get(&USER_CONTEXT).map_or(&[][..], Vec::as_slice);
        let user = UserContext::decode(user_context).ok()?.user_id;
        let effect = match self.method {
            Method::ExecutePlan => id(EXECUTE_OPERATION_ID).map(Effect::AttachesTo),
            Method::ReattachExecute => id(FOLLOW_UP_OPERATION_ID).map(Effect::AttachesTo),
            Method::ReleaseExecute if self.fields.contains_key(&RELEASE_ALL) => {
                id(FOLLOW_UP_OPERATION_ID).map(Effect::Finishes)
            }
            Method::ReleaseExecute => id(FOLLOW_UP_OPERATION_ID).map(Effect::Reads),
            Method::ReleaseSession => Some(Effect::EndsSession),
            _ => None,
        };
        Some(Subject { session: SessionKey { user, id: id(SESSION_ID)? }, effect })
    }
}

/// An `ExecutePlanRequest` for what a client calls `spark.streams.active`.
pub fn list_streams(session: &SessionKey) -> Vec<u8> {
    let streams = Some(StreamingQueryManagerCommand { active: true });
    let plan = Some(Plan { root: None, command: Some(Command { streaming_query_manager_command: streams }) });
    Request { plan, ..Request::of(session) }.encode_to_vec()
}

/// Reads the reply to [`list_streams`]. `None` if the list is not in it.
pub fn has_streams(reply: &[&[u8]]) -> Option<bool> {
    let list = reply.iter().find_map(|message| {
        ExecutePlanResponse::decode(*message).ok()?.streaming_query_manager_command_result
    })?;
    Some(list.active.is_some_and(|active| !active.active_queries.is_empty()))
}

/// An `ExecutePlanRequest` that empties the cache of all sessions.
pub fn clear_cache(session: &SessionKey) -> Vec<u8> {
    let root = Some(Relation { catalog: Some(Catalog { clear_cache: Some(()) }) });
    Request { plan: Some(Plan { root, command: None }), ..Request::of(session) }.encode_to_vec()
}

pub fn release_session(session: &SessionKey) -> Vec<u8> {
    Request::of(session).encode_to_vec()
}

pub fn interrupt(session: &SessionKey, operation_id: &str) -> Vec<u8> {
    let operation_id = operation_id.to_owned();
    Request { interrupt_type: INTERRUPT_BY_OPERATION_ID, operation_id, ..Request::of(session) }
        .encode_to_vec()
}

/// The requests above in one type, since a field that has its default is not sent.
#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    session_id: String,
    #[prost(message, optional, tag = "2")]
    user_context: Option<UserContext>,
    #[prost(message, optional, tag = "3")]
    plan: Option<Plan>,
    #[prost(int32, tag = "4")]
    interrupt_type: i32,
    #[prost(string, tag = "6")]
    operation_id: String,
}

impl Request {
    fn of(session: &SessionKey) -> Self {
        let user_context = Some(UserContext { user_id: session.user.clone() });
        Self { session_id: session.id.clone(), user_context, ..Self::default() }
    }
}

#[derive(Message)]
struct UserContext {
    #[prost(string, tag = "1")]
    user_id: String,
}

#[derive(Message)]
struct Plan {
    #[prost(message, optional, tag = "1")]
    root: Option<Relation>,
    #[prost(message, optional, tag = "2")]
    command: Option<Command>,
}

#[derive(Message)]
struct Relation {
    #[prost(message, optional, tag = "200")]
    catalog: Option<Catalog>,
}

#[derive(Message)]
struct Catalog {
    #[prost(message, optional, tag = "21")]
    clear_cache: Option<()>,
}

#[derive(Message)]
struct Command {
    #[prost(message, optional, tag = "9")]
    streaming_query_manager_command: Option<StreamingQueryManagerCommand>,
}

#[derive(Message)]
struct StreamingQueryManagerCommand {
    #[prost(bool, tag = "1")]
    active: bool,
}

#[derive(Message)]
struct ExecutePlanResponse {
    #[prost(message, optional, tag = "11")]
    streaming_query_manager_command_result: Option<StreamingQueryManagerCommandResult>,
}

#[derive(Message)]
struct StreamingQueryManagerCommandResult {
    #[prost(message, optional, tag = "1")]
    active: Option<ActiveResult>,
}

#[derive(Message)]
struct ActiveResult {
    #[prost(bytes = "vec", repeated, tag = "1")]
    active_queries: Vec<Vec<u8>>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// An `ExecutePlanRequest` with every wire type, and with fields on both sides of the operation's ID.
    #[derive(Message)]
    struct Execute {
        #[prost(string, tag = "1")]
        session_id: String,
        #[prost(message, optional, tag = "2")]
        user_context: Option<UserContext>,
        #[prost(bytes = "vec", tag = "3")]
        plan: Vec<u8>,
        #[prost(int64, tag = "4")]
        varint: i64,
        #[prost(fixed32, tag = "5")]
        short: u32,
        #[prost(string, tag = "6")]
        operation_id: String,
        #[prost(fixed64, tag = "999")]
        long: u64,
    }

    proptest! {
        #[test]
        fn a_request_is_read_once_however_it_is_cut_into_frames(
            user in ".{0,9}", plan_bytes in 0..100_000usize, varint: i64, long in 0..2u64, frame in 1..300usize,
        ) {
            let session = SessionKey { user: user.clone(), id: "session".into() };
            let request = Execute {
                session_id: session.id.clone(),
                user_context: (!user.is_empty()).then_some(UserContext { user_id: user }),
                plan: vec![0x32; plan_bytes],
                varint,
                short: 1,
                operation_id: "query".into(),
                long,
            };
            let body = grpc::frame(&request.encode_to_vec()).repeat(2);
            let mut scanner = RequestScanner::new(Method::ExecutePlan);
            let found: Vec<_> = body.chunks(frame).filter_map(|bytes| scanner.feed(bytes)).collect();
            prop_assert_eq!(found, [Subject { session, effect: Some(Effect::AttachesTo("query".into())) }]);
        }

        #[test]
        fn a_scanner_stays_small_whatever_it_is_fed(length in 0..300u32, bytes: Vec<u8>) {
            let mut scanner = RequestScanner::new(Method::ReleaseExecute);
            scanner.feed(&[&[0][..], &length.to_be_bytes(), &bytes].concat());
            prop_assert!(scanner.head.len() <= LONGEST_FIELD_HEAD && scanner.fields.len() <= 4);
        }
    }
}
