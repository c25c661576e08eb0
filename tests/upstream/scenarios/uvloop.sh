# shellcheck shell=sh source=/dev/null
# uvloop runs an asyncio echo server, its clients, a subprocess and a signal handler.
. ./common.sh

/usr/bin/python3 - <<'END'
import asyncio, os, pathlib, signal, uvloop

async def echo(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()

async def call(port):
    reader, writer = await asyncio.open_connection("localhost", port)
    data = os.urandom(1 << 20)
    writer.write(data)
    writer.write_eof()
    assert await reader.read() == data
    writer.close()

async def main():
    loop = asyncio.get_running_loop()
    assert isinstance(loop, uvloop.Loop)
    async with await asyncio.start_server(echo, "127.0.0.1", 8080):
        await asyncio.gather(*(call(8080) for _ in range(16)))
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_shell("tr a-z A-Z; exit 3", stdin=pipe, stdout=pipe)
        assert await child.communicate(b"gyre" * 100000) == (b"GYRE" * 100000, None)
        assert child.returncode == 3
        await call(8080)
    caught = asyncio.Event()
    loop.add_signal_handler(signal.SIGUSR1, caught.set)
    loop.call_later(0.01, os.kill, os.getpid(), signal.SIGUSR1)
    await caught.wait()

uvloop.install()
asyncio.run(main())
pathlib.Path("maps").write_text(pathlib.Path("/proc/self/maps").read_text())
END
assert_loaded maps
