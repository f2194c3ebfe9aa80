//! The stdin of an agent that speaks the Agent Client Protocol, which stays open for replies.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};

use super::TaskSpec;
use crate::agent::AcpClient;

pub(super) struct Dialogue {
    pub client: AcpClient,
    /// `None` once it is closed.
    stdin: Option<PipeWriter>,
}

impl Dialogue {
    /// With the agent's end of the pipe. `None` for any other command.
    pub fn open(spec: &TaskSpec) -> io::Result<Option<(Self, PipeReader)>> {
        let acp = spec.agent.as_ref().and_then(|it| it.watch.acp.as_ref());
        let Some((acp, prompt)) = acp.zip(spec.stdin.as_ref()) else {
            return Ok(None);
        };
        let prompt = std::fs::read_to_string(prompt)?;
        let (agents_end, stdin) = io::pipe()?;
        // An agent that does not read must not hold up the limits.
        rustix::io::ioctl_fionbio(&stdin, true)?;
        let dialogue = Self {
            client: AcpClient::new(acp, &spec.workdir, Some(prompt)),
            stdin: Some(stdin),
        };
        Ok(Some((dialogue, agents_end)))
    }

    /// Writes what the pipe has room for. Gives the pipe if more is left.
    pub fn write_on(&mut self) -> Option<&PipeWriter> {
        let outgoing = &mut self.client.outgoing;
        while let Some(stdin) = &mut self.stdin
            && !outgoing.is_empty()
        {
            match stdin.write(outgoing) {
                Ok(count) => drop(outgoing.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.stdin.as_ref(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => self.stdin = None,
            }
        }
        // The end of its input is what tells an agent to exit.
        if self.client.is_over() {
            self.stdin = None;
        }
        None
    }
}
