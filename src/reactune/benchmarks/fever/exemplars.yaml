# Written for this project: no claim or passage here comes from FEVER.
- question: Edvard Grieg was a composer.
  steps:
    - thought: I need to read about Edvard Grieg.
      tool: search
      input: Edvard Grieg
      observation: Edvard Grieg was a Norwegian composer. He wrote the music for the play Peer Gynt.
    - thought: The claim ends in composer. Does the page have it?
      tool: lookup
      input: "composer"
      observation: (Result 1 / 1) Edvard Grieg was a Norwegian composer.
    - thought: The page has composer. That agrees with the claim.
      tool: finish
      input: SUPPORTS
- question: The Sydney Harbour Bridge is in Canada.
  steps:
    - thought: I need to read about Sydney Harbour Bridge.
      tool: search
      input: Sydney Harbour Bridge
      observation: The Sydney Harbour Bridge is a steel arch bridge in Australia. It opened in 1932.
    - thought: The claim ends in canada. Does the page have it?
      tool: lookup
      input: "canada"
      observation: No more results.
    - thought: The page lacks canada. It says Australia, which goes against the claim.
      tool: finish
      input: REFUTES
- question: Tenzing Norgay owned three dogs.
  steps:
    - thought: I need to read about Tenzing Norgay.
      tool: search
      input: Tenzing Norgay
      observation: Tenzing Norgay was a Sherpa mountaineer. In 1953 he climbed Mount Everest.
    - thought: The claim ends in dogs. Does the page have it?
      tool: lookup
      input: "dogs"
      observation: No more results.
    - thought: The page lacks dogs. I cannot tell.
      tool: finish
      input: NOT ENOUGH INFO
- question: Jean Sibelius never wrote symphonies.
  steps:
    - thought: I need to read about Jean Sibelius.
      tool: search
      input: Jean Sibelius
      observation: Jean Sibelius was a Finnish composer. He wrote seven symphonies.
    - thought: The claim ends in symphonies. Does the page have it?
      tool: lookup
      input: "symphonies"
      observation: (Result 1 / 1) He wrote seven symphonies.
    - thought: The page has symphonies. The claim denies that, with never.
      tool: finish
      input: REFUTES
- question: The Brooklyn Bridge was repainted in 1961.
  steps:
    - thought: I need to read about Brooklyn Bridge.
      tool: search
      input: Brooklyn Bridge
      observation: The Brooklyn Bridge crosses the East River in New York City. It opened in 1883.
    - thought: The claim ends in 1961. Does the page have it?
      tool: lookup
      input: "1961"
      observation: No more results.
    - thought: The page lacks 1961. I cannot tell.
      tool: finish
      input: NOT ENOUGH INFO
- question: Lake Baikal is in Russia.
  steps:
    - thought: I need to read about Lake Baikal.
      tool: search
      input: Lake Baikal
      observation: Lake Baikal is a rift lake in Russia. It is the deepest lake in the world.
    - thought: The claim ends in russia. Does the page have it?
      tool: lookup
      input: "russia"
      observation: (Result 1 / 1) Lake Baikal is a rift lake in Russia.
    - thought: The page has russia. That agrees with the claim.
      tool: finish
      input: SUPPORTS
