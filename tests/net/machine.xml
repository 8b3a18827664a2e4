<?xml version="1.0" encoding="UTF-8"?>
<anvil-capture version="1">
  <numa-node id="0">
    <root-complex pci="00f0:00:00.0" vendor="0x0000" device="0x0000">
      <bridge pci="00f0:01:00.0" vendor="0x1000" device="0xc030">
        <gpu pci="00f0:02:00.0" vendor="0x1002" device="0x74a1"/>
        <adapter pci="00f0:03:00.0" vendor="0x14e4" device="0x1760">
          <nic order="1" name="bnxt_re1" kind="rdma" state="up" mbit="400000"/>
        </adapter>
      </bridge>
      <bridge pci="00f0:81:00.0" vendor="0x1000" device="0xc030">
        <gpu pci="00f0:83:00.0" vendor="0x1002" device="0x74a1"/>
        <adapter pci="00f0:84:00.0" vendor="0x14e4" device="0x1760">
          <nic order="0" name="bnxt_re0" kind="rdma" state="up" mbit="400000"/>
        </adapter>
      </bridge>
    </root-complex>
  </numa-node>
  <numa-node id="1"/>
</anvil-capture>
