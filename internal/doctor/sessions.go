package doctor

const startSpeakerFix = "Run systemctl enable --now vipd-bgp. If it fails, journalctl -u vipd-bgp says why."
