# From the checkout: conda env create -f environment.yml && conda activate ort-workbench
# For an NVIDIA GPU, add cuda to the extras in the last line.
name: ort-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -c constraints.txt
      - -e .[notebook,lora,audio]
