//! Runs the command of `--exec` for one message.

use std::{
    io::{self, Write},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process_group, setsid},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, Command},
    sync::watch,
    time::timeout,
};

use super::queue::Settlement;
use crate::{
    metadata,
    proto::{Delivery, NackAction},
};

/// `EX_DATAERR` and `EX_TEMPFAIL` of sysexits.h, which no shell gives by accident.
const REJECT: i32 = 65;
const REQUEUE: i32 = 75;
/// Linux takes 128 KiB in one variable.
const HEADER_BYTES: usize = 64 << 10;
/// How much of standard error's end is kept. The gateway keeps a reason's first KiB.
const QUOTED_BYTES: usize = 900;
/// A process that the command has left behind can keep standard error open.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub(super) struct Running {
    child: Child,
    group: Option<Pid>,
    /// The end of standard error so far. Its sender is dropped when that closes.
    errors: watch::Receiver<Vec<u8>>,
}

impl Running {
    pub fn start(script: &str, queue: &str, mut delivery: Delivery) -> io::Result<Self> {
        let (message, mut command) =
            (delivery.message.take().unwrap_or_default(), Command::new("sh"));
        for (name, value) in metadata::of(queue, &delivery, &message, (HEADER_BYTES, str::len)) {
            let name = format!("ACKGATE_{}", name.replace('-', "_").to_uppercase());
            command.env(name, value.replace('\0', "\u{fffd}"));
        }
        for (name, value) in metadata::trace_context(&message) {
            command.env(name.to_uppercase(), value);
        }
        command.args(["-c", script]).stdin(Stdio::piped()).stderr(Stdio::piped());
        // In a session of its own, it gets no Ctrl-C, cannot hang on the terminal, and can be
        // stopped whole.
        // SAFETY: setsid is one system call, which may be made between fork and exec.
        let mut child = unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) }.spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stderr.take()).expect("both are piped");
        // A command need not read its input.
        tokio::spawn(async move { input.write_all(&message.body).await.ok() });
        let (sender, errors) = watch::channel(Vec::new());
        tokio::spawn(pass_on(output, sender));
        Ok(Self { group: child.id().and_then(|id| Pid::from_raw(id as i32)), child, errors })
    }

    pub async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// For a command that has exited.
    pub async fn settlement(mut self, status: ExitStatus) -> Settlement {
        let action = match status.code() {
            Some(0) => return Settlement::Ack,
            Some(REJECT) => NackAction::Reject,
            Some(REQUEUE) => NackAction::Requeue,
            _ => NackAction::Retry,
        };
        timeout(LAST_OUTPUT, self.errors_closed()).await.ok();
        let errors = self.errors.borrow();
        let text = String::from_utf8_lossy(errors.trim_ascii());
        let end = &text[text.ceil_char_boundary(text.len().saturating_sub(QUOTED_BYTES))..];
        let separator = if end.is_empty() { "" } else { ": " };
        Settlement::Nack(action, format!("{status}{separator}{end}"))
    }

    pub async fn stop(mut self, kill_after: Duration) {
        let group = self.group;
        let send = |signal| group.map(|group| kill_process_group(group, signal));
        send(Signal::TERM);
        // The shell can end before its children do, and they keep standard error open.
        let ended = async { (self.exit().await, self.errors_closed().await) };
        timeout(kill_after, ended).await.ok();
        send(Signal::KILL);
    }

    async fn errors_closed(&mut self) {
        while self.errors.changed().await.is_ok() {}
    }
}

/// Whether the reader of standard output has gone, as `head` does. Every command would then fail.
pub(super) fn is_output_closed() -> bool {
    let output = io::stdout();
    let mut watched = [PollFd::new(&output, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

async fn pass_on(mut output: ChildStderr, end: watch::Sender<Vec<u8>>) {
    let mut chunk = vec![0; 8 << 10];
    while let Ok(read @ 1..) = output.read(&mut chunk).await {
        end.send_modify(|end| {
            end.extend(&chunk[..read]);
            end.drain(..end.len().saturating_sub(QUOTED_BYTES));
        });
        // A reader that is slow must not hold up the renewal of leases.
        let text = chunk[..read].to_vec();
        tokio::task::spawn_blocking(move || io::stderr().write_all(&text)).await.ok();
    }
}
