"""One single-thread llama.cpp server on loopback, run as a child process."""

import signal

import xllamacpp

from papergraft.helpers.children import child_settings


def main() -> None:
    settings = child_settings()
    params = xllamacpp.CommonParams()
    params.model.path = settings["weights"]
    if settings["adapter"]:
        params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(settings["adapter"])]
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.api_keys = [settings["key"]]
    params.n_ctx = settings["context_tokens"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.n_threads_http = 2
    # Flash attention slows decoding on a CPU.
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    # The servers share one prompt cache, in place of each one's own.
    params.slot_save_path, params.cache_ram_mib = settings["saved_prompts"], 0
    params.ui = params.endpoint_slots = False
    params.verbosity = 1
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
