# Written for this project: no claim or passage here comes from FEVER.
- question: Edvard Grieg was a composer.
  steps:
    - thought: I need to read about Edvard Grieg.
      tool: search
      input: Edvard Grieg
      observation: Edvard Grieg (1843 - 1907) was a Norwegian composer and pianist. He wrote the music for the play Peer Gynt.
    - thought: The page says that he was a composer. That agrees with the claim.
      tool: finish
      input: SUPPORTS
- question: The Sydney Harbour Bridge is in Canada.
  steps:
    - thought: I need to read about Sydney Harbour Bridge.
      tool: search
      input: Sydney Harbour Bridge
      observation: The Sydney Harbour Bridge is a steel arch bridge in Australia. It opened in 1932.
    - thought: The page says that it is in Australia, not Canada. That goes against the claim.
      tool: finish
      input: REFUTES
- question: Tenzing Norgay owned three dogs.
  steps:
    - thought: I need to read about Tenzing Norgay.
      tool: search
      input: Tenzing Norgay
      observation: Tenzing Norgay was a Sherpa mountaineer. In 1953 he and Edmund Hillary became the first to climb Mount Everest.
    - thought: The page says nothing about dogs. I cannot tell.
      tool: finish
      input: NOT ENOUGH INFO
- question: Jean Sibelius never wrote a symphony.
  steps:
    - thought: I need to read about Jean Sibelius.
      tool: search
      input: Jean Sibelius
      observation: Jean Sibelius (1865 - 1957) was a Finnish composer, best known for Finlandia and seven symphonies.
    - thought: The page says that he wrote seven symphonies. That goes against the claim.
      tool: finish
      input: REFUTES
- question: The Brooklyn Bridge was repainted in 1961.
  steps:
    - thought: I need to read about Brooklyn Bridge.
      tool: search
      input: Brooklyn Bridge
      observation: The Brooklyn Bridge crosses the East River in New York City. Designed by John A. Roebling, it opened in 1883.
    - thought: The page says nothing about paint or 1961. I cannot tell.
      tool: finish
      input: NOT ENOUGH INFO
- question: Lake Baikal is in Russia.
  steps:
    - thought: I need to read about Lake Baikal.
      tool: search
      input: Lake Baikal
      observation: Lake Baikal is a rift lake in southern Siberia, Russia. It is the deepest lake in the world.
    - thought: The page says that it is in Russia. That agrees with the claim.
      tool: finish
      input: SUPPORTS
